#!/usr/bin/env bash
# test.sh [CONFIGURATION...]: `make test`. `host` stands for the tests that need no Slurm.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/common.sh"

# The arguments name modules or tests in tests/cluster. To keep the whole within its time, only what depends on
# Slurm's release, the kernel or the cgroup version runs on more than one configuration.
# oom::forty uses up the kernel's log rate, which the other tests need.
together() { printf 'cluster-tests --test-threads 3 --skip alone:: --skip oom::forty %s || failed=1\n' "$*"; }
alone() { printf 'cluster-tests --test-threads 1 %s || failed=1\n' "$*"; }
contained() {
    echo '/lab/guest/slurm.sh configure slurm.conf:SlurmdParameters=config_overrides,contain_spank || failed=1'
    together basics::
    alone site::by_default
}

plan() {
    case $1 in
    native)
        together basics:: jobs:: totals:: picture:: unharmed:: peaks::run_ python::run_ \
            --skip by_cgroup --skip reclaimable_slab --skip under_strace
        alone site:: faults:: daemons:: snakemake:: --skip files_oom --skip nodes_epilog --skip tmpfs_container
        ;;
    22.05-v1)
        together basics:: peaks::with_a_watermark oom:: totals::by_cgroup::what totals::steps_together
        alone site::by_default kernel::what_went oom::forty
        ;;
    22.05-v2)
        together basics:: peaks::with_a_watermark totals::by_cgroup totals::reclaimable workflows:: python::ten_times \
            python::with_enough picture::a_job_under
        alone site::by_default site::files_oom site::the_nodes_epilog kernel:: tmpfs_container packages::
        ;;
    24.11)
        together basics:: peaks::with_a_watermark advice:: totals::steps_together totals::overlapping
        alone site::by_default filesystems::
        contained
        ;;
    26.05)
        together basics:: peaks::with_a_watermark oom:: python::the_first_screen jobs::each_ workflows::env \
            unharmed::a_job_ended unharmed::suspending unharmed::no_descriptor --skip oom::run_
        # With other tests on its CPUs, `run` is now and then the victim of a second kill (docs/design.md).
        alone site::by_default site::a_cancelled faults::a_killed oom::forty oom::run_
        contained
        ;;
    linux-5.10) together peaks::without_a_watermark basics::a_kill ;;
    esac
}

# Snakemake with its Slurm executor, for the guest's Python.
snakemake_folder() {
    local packages=(snakemake==9.27.2 snakemake-executor-plugin-slurm==2.8.0)
    local folder=$cache/${packages[0]/==/-}/snakemake
    if [ ! -e "$folder" ]; then
        say "Installing ${packages[*]} into $folder"
        "$tools/bin/pip" wheel --use-pep517 --quiet --disable-pip-version-check --wheel-dir "$folder.wheels" "${packages[@]}" >&2
        "$tools/bin/pip" install --quiet --disable-pip-version-check --target "$folder.new" --find-links "$folder.wheels" \
            --python-version 3.11 --only-binary :all: "${packages[@]}" >&2
        mv "$folder.new" "$folder"
    fi
    echo "$folder"
}

on_host() {
    need_packages build-essential time
    cargo test --locked && "$repository/tests/html/run.sh" && "$repository/tests/docs/run.sh" && "$repository/packaging/check.sh"
}

in_lab() {
    local files=()
    need_lab
    case $1 in
    native) files=("$(snakemake_folder)") ;;
    22.05-v2)
        "$lab/build-guest.sh" bookworm
        SLURM_INCLUDE=$(guest_folder bookworm)/root/usr/include DIST=$target/lab-dist "$repository/packaging/build.sh" deb
        files=("$target"/lab-dist/*.deb)
        ;;
    esac
    # shellcheck disable=SC2016
    "$lab/run.sh" "$1" "$(plan "$1" && echo 'exit "${failed:-0}"')" "${files[@]}"
}

cd "$repository"
[ $# != 0 ] || set -- host "${configurations[@]}"
for name; do [ "$name" = host ] || describe_configuration "$name"; done
results=()
for name; do
    began=$SECONDS
    # A subshell in a condition would not stop at its first error.
    set +e
    (
        set -e
        if [ "$name" = host ]; then on_host; else in_lab "$name"; fi
    )
    status=$?
    set -e
    results+=("$([ $status = 0 ] && echo passed || echo FAILED): $name, in $((SECONDS - began)) s")
done
printf '%s\n' "${results[@]}"
[[ ${results[*]} != *FAILED* ]]
