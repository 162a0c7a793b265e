# Sourced by the shell that stands for one machine, in namespaces of its own.
# Needs $ROOT, the machine's folder; $NAME; and $REPOSITORY and $PROGRAM, which stand for a wheel.

[ $$ = 1 ] || exit 1
mkdir -p "$ROOT"/{etc/{systemd/system,sysctl.d},root,usr/local/bin,var/lib} || exit 1
for file in alternatives ld.so.cache login.defs pam.d protocols security; do
    [ ! -e /etc/$file ] || cp -a /etc/$file "$ROOT/etc"
done
printf 'root:x:0:0::/root:/bin/sh\nmet:x:1000:1000::/:/bin/sh\n' >"$ROOT/etc/passwd"
printf 'root:x:0:\nmet:x:1000:\n' >"$ROOT/etc/group"
# Nothing may reach the real /etc.
mount --bind "$ROOT/etc" /etc && mount -t tmpfs -o mode=755 run /run && cd "$ROOT/root" || exit 1
hostname "$NAME"
PATH=$ROOT/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
unset "${!ODSBUS_@}" XDG_RUNTIME_DIR
exec 9>&2 # The journal.

nft -f - <<'END'
table inet filter { chain input { type filter hook input priority 0; policy drop; iif lo accept; }; }
END

unpack() {
    mkdir -p "$1"/{bin,lib/python3/site-packages/odsbus}
    ln -s "$PROGRAM" "$1/bin/odsbus"
    ln -s "$REPOSITORY/daemons" "$1/lib/python3/site-packages/odsbus/daemons"
}

# Python or the checkout may lie in a home folder that other users cannot enter.
setpriv --reuid 1000 --clear-groups --regid 1000 test -x "${PROGRAM%/*}/python" -a -r "$REPOSITORY" ||
    reading=(--inh-caps +dac_read_search --ambient-caps +dac_read_search)

runuser() { setpriv --reuid "$2" --regid "$2" --init-groups "${reading[@]}" "${@:4}"; }
scp() { cp "$1" "$2" "$ROOT/../${3%:}/root/"; }
sysctl() { grep -qx 'net.core.rmem_max = [0-9]*' "$2"; } # The real one is the whole kernel's.

setting() { sed -n "s|/var/lib/|$ROOT&|; s/^$1=//p" "/etc/systemd/system/$unit.service"; }

# Becomes a command of the unit, with its user, groups and environment.
as_unit() {
    local user=$(setting User)
    exec setpriv --reuid "$user" --regid "$user" "${reading[@]}" \
        --groups "$(getent group "$user" $(setting SupplementaryGroups) | cut -d: -f3 | paste -sd,)" \
        env -C / $(setting Environment) "$@"
}

start() {
    local line
    for line in $(setting RuntimeDirectory); do install -d -o "$(setting User)" "/run/$line"; done
    for line in $(setting StateDirectory); do
        install -d -m700 -o "$(setting User)" "$ROOT/var/lib/$line"
    done
    read -r line < <(
        umask "$(setting UMask)"
        echo $BASHPID >"/run/$unit.pid"
        as_unit $(setting ExecStart) 2>&9
    )
    [[ $line = ready* ]]
}

stop() {
    local pid=$(<"/run/$unit.pid")
    kill "$pid"
    while [ -e "/proc/$pid" ]; do sleep 0.02; done
    [ "$(setting RuntimeDirectoryPreserve)" = yes ] || (cd /run; rm -rf $(setting RuntimeDirectory))
}

reload() {
    local line
    while read -r line; do
        if [[ $line = kill* ]]; then
            MAINPID=$(<"/run/$unit.pid") eval "$line"
        elif [[ $NAME = server && ! -e /run/checked ]]; then # Once, to save time.
            (as_unit $line)
            touch /run/checked
        fi
    done < <(setting ExecReload)
}

systemctl() {
    local unit
    for unit in "${@:2}"; do
        [[ $unit != *metrics || $NAME = tower ]] || continue # One is enough.
        case "$1 $2 $unit" in
        *--now) ;;
        "enable --now"*) start ;;
        "disable --now"*) stop ;;
        restart*) stop; start ;;
        reload*) reload ;;
        *) return 1 ;;
        esac
    done
}
