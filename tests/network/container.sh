# Boots a real systemd, as the first process of new PID, mount, UTS, IPC and cgroup namespaces.
# Needs $ROOT, an empty folder; $ETC; and $PYTHON, $PREFIX, $VENV and $REPOSITORY, which stand
# for an installation. Of this machine's files it sees only those and /usr, and none can be written.
set -e
umask 022
[ $$ = 1 ]
mount -t tmpfs -o mode=755 root "$ROOT"
cd "$ROOT"
mkdir -p dev proc sys run tmp var/{lib,tmp} root old
chmod 1777 tmp var/tmp
cp -a "$ETC" etc
cp -a /etc/{ld.so.cache,alternatives} etc 2>/dev/null || true

share() { mkdir -p "$2" && mount --bind -o ro "$1" "$2"; }
for folder in usr bin sbin lib lib64; do
    if [ -L /$folder ]; then cp -P /$folder .; elif [ -d /$folder ]; then share /$folder $folder; fi
done
# The units hide /tmp and the home folders, where these may lie.
share "$PREFIX" opt/python
share "$VENV/lib" opt/venv/lib
mkdir opt/venv/bin
echo "home = /opt/python/${PYTHON%/*}" >opt/venv/pyvenv.cfg
ln -s "/opt/python/$PYTHON" opt/venv/bin/python
printf '#!/opt/venv/bin/python\nfrom omniidl.main import main\nmain()\n' |
    install -m755 /dev/stdin opt/venv/bin/omniidl
for folder in odsbus transports daemons idl examples; do
    share "$REPOSITORY/$folder" opt/odsbus/$folder
done
mount -t tmpfs -o mode=755 programs usr/local/bin
install -m755 /dev/stdin usr/local/bin/odsbus <<'END'
#!/bin/sh
export LD_LIBRARY_PATH=/opt/python/lib PYTHONPATH=/opt/odsbus
exec /opt/venv/bin/python -m odsbus "$@"
END

mount -t tmpfs -o mode=755 dev dev
for device in null zero full random urandom tty; do cp -a /dev/$device dev; done
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 pts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd/0 dev/stdin
mount -t tmpfs -o mode=755 run run
# systemd would change the kernel's settings if it could.
mount -t proc proc proc
share proc/sys proc/sys
mount -t tmpfs -o mode=755 sys sys
mkdir -p sys/fs/cgroup
mount -t cgroup2 cgroup sys/fs/cgroup
pivot_root . old
umount --lazy /old
cd /

systemd-sysusers /opt/odsbus/daemons/systemd/sysusers.conf >/dev/null 2>&1
# With these paths it knows only the test's units.
exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-audit_control,-audit_write \
    env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
    /lib/systemd/systemd --system --unit=basic.target --log-target=null --show-status=no
