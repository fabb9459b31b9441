#!/bin/bash
# Makes systemd the guest's first process, as it is at sites. It starts the lab, and each slurmd as a unit.
set -eu
units=/etc/systemd/system

cat >$units/lab.service <<UNIT
[Unit]
Requires=dbus.service
After=dbus.service
[Service]
ExecStart=/lab/guest/init.sh
UNIT
cat >$units/slurmd@.service <<UNIT
[Service]
ExecStart=/usr/sbin/slurmd -D -N %i
Environment=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
KillMode=process
Delegate=yes
TasksMax=infinity
UNIT
# The lab mounts and starts these itself, or needs them not.
for unit in tmp.mount proc-fs-nfsd.mount systemd-udev-trigger.service systemd-journal-flush.service ldconfig.service \
    systemd-firstboot.service systemd-journal-catalog-update.service systemd-hwdb-update.service timers.target; do
    ln -sf /dev/null "$units/$unit"
done
exec /usr/lib/systemd/systemd --unit=lab.service
