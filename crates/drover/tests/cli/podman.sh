#!/bin/sh
# The real podman, in a mount namespace that keeps all its state in the test's folder.
site=$(dirname "$0")/..
export CONTAINERS_CONF="$site/containers.conf" CONTAINERS_REGISTRIES_CONF="$site/registries.conf"
export STORAGE_DRIVER=vfs
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare --mount sh -ec '
    for folder in /var/lib /run /dev/shm; do
        mkdir -p "$0/podman$folder"
        mount -n --bind "$0/podman$folder" "$folder"
    done
    # crun refuses a mix of both cgroup versions.
    [ -e /sys/fs/cgroup/cgroup.procs ] || mount -n -t cgroup2 none /sys/fs/cgroup
    exec /usr/bin/podman "$@"' "$site" "$@"
