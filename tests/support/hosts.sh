#!/bin/sh
# Hosts made of namespaces, each with a network, a host name and an /etc/hosts of its own.
#
#   hosts.sh create HOST...     the Nth has eth0, with 10.77.0.N/24 and fd77::N/64
#   hosts.sh name HOST LINE...  add lines to its /etc/hosts, which at first knows only localhost
#   hosts.sh on HOST COMMAND... become the command, on that host
#
# The caller has unshared its network, which becomes the switch, and has mounted a private /run.
# So nothing here is seen from outside, or outlives the caller.
set -eu
folder=/run/hosts

create() {
    if [ -n "$(ip -oneline address)" ]; then
        echo "hosts.sh: create needs a new network namespace" >&2
        exit 1
    fi
    mkdir $folder
    echo 'hosts: files' >$folder/nsswitch.conf
    ip link add name switch up type bridge mcast_snooping 0
    number=0
    for host; do
        number=$((number + 1))
        touch "$folder/$host.net" "$folder/$host.uts"
        printf '127.0.0.1 localhost\n::1 localhost\n' >"$folder/$host.names"
        unshare --net="$folder/$host.net" --uts="$folder/$host.uts" hostname "$host"
        ip link add name "to-$host" up master switch type veth \
            peer name eth0 netns "$folder/$host.net"
        nsenter --net="$folder/$host.net" ip -batch - <<END
link set lo up
link set eth0 up
address add 10.77.0.$number/24 dev eth0
address add fd77::$number/64 dev eth0 nodad
END
    done
}

name() {
    host=$1
    shift
    printf '%s\n' "$@" >>"$folder/$host.names"
}

on() {
    host=$1
    shift
    exec nsenter --net="$folder/$host.net" --uts="$folder/$host.uts" unshare --mount \
        "$0" with_names "$host" "$@"
}

with_names() {
    mount --bind "$folder/$1.names" /etc/hosts
    mount --bind $folder/nsswitch.conf /etc/nsswitch.conf
    shift
    exec "$@"
}

"$@"
