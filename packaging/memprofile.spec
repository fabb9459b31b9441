# To rebuild against the installed Slurm:
#   git archive --prefix=memprofile-0.3.0/ -o ~/rpmbuild/SOURCES/memprofile-0.3.0.tar.gz HEAD
#   rpmbuild -bb packaging/memprofile.spec
# `make rpm` defines `staged` instead, and packs what it has already built.
%{!?slurm_release: %global slurm_release %(rpm -q --qf '%%{VERSION}' slurm-devel | cut -d. -f1-2)}
%global debug_package %{nil}
%global _build_id_links none

Name: memprofile
Version: 0.3.0
Release: 1.slurm%{slurm_release}%{?dist}
Summary: Memory profiler for Slurm jobs
License: MIT OR Apache-2.0
Source0: memprofile-%{version}.tar.gz
# Also cargo 1.95 or later, which may come from rustup.
BuildRequires: slurm-devel, clang-devel, gcc, make

%description
A SPANK plugin for Slurm %{slurm_release}, and the command that reads its reports.
The plugin does nothing until plugstack.conf names it.

%prep
%if %{undefined staged}
%setup -q
%endif

%build
%if %{undefined staged}
make build PREFIX=%{_prefix} SLURM_INCLUDE=%{_includedir}
%endif

%install
%if %{undefined staged}
make install DESTDIR=%{buildroot} PREFIX=%{_prefix} PLUGINDIR=%{_libdir}/slurm SLURM_INCLUDE=%{_includedir}
install -D -m 644 packaging/logrotate %{buildroot}/etc/logrotate.d/memprofile
%else
cp -a %{staged}/. %{buildroot}
%endif

%files
%{_bindir}/memprofile
%{_libdir}/slurm/memprofile.so
%{_datadir}/memprofile
%{_datadir}/bash-completion/completions/memprofile
%{_datadir}/zsh/site-functions/_memprofile
%{_datadir}/fish/vendor_completions.d/memprofile.fish
%{_mandir}/man1/memprofile*.1*
%config(noreplace) /etc/logrotate.d/memprofile
%doc %{_datadir}/doc/memprofile
