# Three copies of Redis that fail over and heal by themselves. Each host needs the package
# redis-server, and a fence device. Change the password first. For Valkey, replace `redis` with
# `valkey` in the names of the programs and of the account.
#
# What a failover can lose: Redis answers a write before its replicas have it, so the writes of the
# last moments. The copy that holds the most is promoted, so a write for which `WAIT 1` answered 1
# outlasts the loss of the primary alone. If all hosts fail at once, up to a minute is lost.
# A switchover loses nothing. Data that has diverged is kept as /srv/cache/aside-TIME.rdb.
kind: Secret
name: cache
data: {password: change-me}
---
kind: Config
name: cache
data:
  copy.sh: |
    set -eu
    # Nothing listens here, so this is a replica that follows nobody.
    nobody=(127.0.0.1 1)
    cli() { redis-cli -e -h "${at:-$DROVER_ADDRESS}" "$@"; }
    read_info() { info=$(cli info persistence replication | tr -d '\r'); [[ $info ]]; }
    field() { sed -n "s/^$1://p" <<<"$info"; }
    # The term is a key, so that it travels with the data.
    term() { cli -n 15 get drover:term; }

    run() {
      local password=${REDISCLI_AUTH//\\/\\\\}
      exec redis-server - <<END
    bind $DROVER_ADDRESS
    requirepass "${password//\"/\\\"}"
    masterauth "${password//\"/\\\"}"
    dir /srv/cache
    save 60 1
    replicaof ${nobody[*]}
    repl-diskless-sync-delay 0
    END
    }

    status() {
      read_info
      local role=replica following=false term=
      [[ $(field role) != master ]] || role=primary
      [[ $(field master_link_status) != up ]] || following=true
      [[ $(field loading) == 1 ]] || term=$(term)
      local position=${term:+", \"term\": $term, \"offset\": $(field master_repl_offset)"}
      echo "{\"role\": \"$role\", \"following\": $following$position}"
    }

    promote() {
      printf '%s\n' 'select 15' 'replicaof no one' "set drover:term $DROVER_TERM" | cli
    }

    demote() {
      cli client pause 10000 write
      for _ in {1..40}; do
        read_info
        grep ^slave[0-9] <<<"$info" | grep -qv "offset=$(field master_repl_offset)," || break
        sleep 0.05
      done
      cli replicaof "${nobody[@]}"
      cli client unpause
    }

    leave() {
      until read_info && [[ $(field loading) == 0 ]]; do sleep 0.1; done
      cli replicaof "${nobody[@]}"
    }

    follow() {
      leave
      read_info
      local history=$(field master_replid) offset=$(field master_repl_offset)
      at=$DROVER_PRIMARY_ADDRESS read_info && [[ $(field role) == master ]] || exit 75
      if [[ $(term) && $history != "$(field master_replid)" ]] &&
        ! [[ $history == "$(field master_replid2)" && $offset -lt $(field second_repl_offset) ]]; then
        cli save
        ln /srv/cache/dump.rdb "/srv/cache/aside-$(date -u +%Y%m%dT%H%M%S.%3NZ).rdb"
      fi
      cli replicaof "$DROVER_PRIMARY_ADDRESS" 6379
      until read_info && [[ $(field master_link_status) == up ]]; do sleep 0.1; done
    }

    "$1"
---
kind: Service
name: cache
topology: promotable
replicas: 3
endpoint: {port: 6379, drain: 0s}
resources:
  - name: redis
    role: promotable
    process:
      command: [bash, /run/cache/copy.sh, run]
      user: redis
      env: {REDISCLI_AUTH: {secret: cache/password}}
    files: [{path: /run/cache/copy.sh, content: {config: cache/copy.sh}}]
    check: {tcp: "{address}:6379", interval: 1s}
    timeout: {start: 2m} # It also bounds the copying of all data to a replica.
    commands:
      provision: [install, -d, -m, "700", -o, redis, /srv/cache]
      status: [bash, /run/cache/copy.sh, status]
      promote: [bash, /run/cache/copy.sh, promote]
      demote: [bash, /run/cache/copy.sh, demote]
      leave: [bash, /run/cache/copy.sh, leave]
      follow: [bash, /run/cache/copy.sh, follow]
