# Three copies of MariaDB that fail over and heal by themselves. Each host needs the package
# mariadb-server, and a fence device. Change the password first. Make your accounts on the primary,
# as root, with `mariadb --socket /srv/sql/socket`. Give none of them READ_ONLY ADMIN.
#
# What a failover can lose: a commit waits until one replica has received it, and the copy that
# holds the most is promoted. So commits are lost only if that replica fails with the primary, or if
# no replica has answered for 10 s, after which the primary commits alone. A switchover loses
# nothing. Data that has diverged is kept as /srv/sql/aside-TIME.sql.
kind: Secret
name: sql
data: {password: change-me}
---
kind: Config
name: sql
data:
  copy.sh: |
    set -euo pipefail
    umask 077
    cd /srv/sql
    here=(--no-defaults --socket=/srv/sql/socket)
    password=${PASSWORD//\\/\\\\}
    password="'${password//\'/\'\'}'"
    sql() { mariadb "${here[@]}" --batch --skip-column-names <<<"$1"; }
    field() { mariadb "${here[@]}" --vertical -e 'show slave status' | sed -n "s/^ *$1: //p"; }
    on_primary() { MYSQL_PWD=$PASSWORD "$1" --no-defaults -h "$DROVER_PRIMARY_ADDRESS" -u drover "${@:2}"; }
    # The term is a row, so that it travels with the data. A seed that was cut short has none.
    term() {
      [[ -e seeding || ! $(sql "show databases like 'drover'") ]] || sql 'select term from drover.term'
    }

    run() {
      if [[ ! -d data ]]; then
        rm -rf new
        mariadb-install-db --no-defaults --datadir=/srv/sql/new --skip-test-db --skip-name-resolve
        mv new data
      fi
      exec /usr/sbin/mariadbd "${here[@]}" --datadir=/srv/sql/data --bind-address="$DROVER_ADDRESS" \
        --skip-name-resolve --read-only --skip-slave-start --server-id="$(cksum <<<"$DROVER_HOST" | cut -d' ' -f1)" \
        --log-bin=log --relay-log=relay --log-slave-updates --binlog-format=row --sync-binlog=1 \
        --expire-logs-days=7 --gtid-strict-mode --rpl-semi-sync-slave-enabled \
        --rpl-semi-sync-slave-kill-conn-timeout=1 --rpl-semi-sync-master-wait-point=after_sync
    }

    status() {
      local term offset=null
      term=$(term)
      [[ ! $term ]] || offset="cast(substring_index(@@gtid_current_pos, '-', -1) as unsigned)"
      sql "select json_object('role', if(@@read_only, 'replica', 'primary'), 'term', ${term:-0}, 'offset', $offset,
        'following', variable_value = 'ON')
        from information_schema.global_status where variable_name = 'slave_running'"
    }

    promote() {
      sql "create database if not exists drover;
        create table if not exists drover.term (id int primary key, term bigint);
        replace into drover.term values (1, $DROVER_TERM);
        create or replace user drover identified by $password;
        grant select, show view, trigger, event, reload, lock tables, binlog monitor,
          replication slave on *.* to drover;
        set global rpl_semi_sync_master_enabled = on, global read_only = off"
    }

    demote() {
      sql 'set global read_only = on, global rpl_semi_sync_master_enabled = off'
      for _ in {1..40}; do
        [[ $(sql "select id from information_schema.processlist
          where command = 'Binlog Dump' and state not like '%has sent all%'") ]] || break
        sleep 0.05
      done
    }

    leave() {
      if [[ $(field Slave_SQL_Running) == Yes ]]; then
        sql 'stop slave io_thread'
        sql "do master_gtid_wait('$(field Gtid_IO_Pos)')"
      fi
      sql 'stop slave; reset slave all'
    }

    follow() {
      leave
      [[ $(on_primary mariadb --connect-timeout=3 -BNe 'select @@read_only') =~ 0|OFF ]] || exit 75
      [[ $(term) ]] || exit 4
      local goal
      goal=$(on_primary mariadb -BNe 'select @@gtid_binlog_pos') || exit 75
      sql "set global gtid_slave_pos = @@gtid_current_pos;
        change master to master_host = '$DROVER_PRIMARY_ADDRESS', master_user = 'drover',
          master_password = $password, master_use_gtid = slave_pos, master_connect_retry = 1;
        start slave"
      until [[ $(sql "select master_gtid_wait('$goal', 0.1)") == 0 && $(field Master_Log_File) ]]; do
        # The primary's log lacks this copy's position: it has diverged, or is too far behind.
        [[ $(field Last_IO_Errno) != 1236 && $(field Last_SQL_Errno) == 0 ]] || exit 4
      done
    }

    seed() {
      leave
      local all=(--all-databases --routines --events --single-transaction)
      on_primary mariadb-dump "${all[@]}" --master-data --gtid >seed.sql || exit 75
      if [[ $(term) ]]; then
        mariadb-dump "${here[@]}" "${all[@]}" >"aside-$(date -u +%Y%m%dT%H%M%S.%3NZ).sql"
      fi
      touch seeding && sync -f seeding
      {
        echo 'reset master; set sql_log_bin = 0;'
        sql "select concat('drop database ', sys.quote_identifier(schema_name), ';')
          from information_schema.schemata
          where schema_name not in ('information_schema', 'mysql', 'performance_schema', 'sys')"
        cat seed.sql
        echo 'flush privileges;'
      } | mariadb "${here[@]}"
      rm seed.sql seeding
    }

    "$1"
---
kind: Service
name: sql
topology: promotable
replicas: 3
endpoint: {port: 3306, drain: 0s}
resources:
  - name: mariadb
    role: promotable
    process:
      command: [bash, /run/sql/copy.sh, run]
      user: mysql
      env: {PASSWORD: {secret: sql/password}}
    files: [{path: /run/sql/copy.sh, content: {config: sql/copy.sh}}]
    check: {exec: [mariadb-admin, --no-defaults, --socket=/srv/sql/socket, status], interval: 1s}
    timeout: {start: 5m, stop: 5m}
    commands:
      provision: [install, -d, -m, "700", -o, mysql, /srv/sql]
      status: [bash, /run/sql/copy.sh, status]
      promote: [bash, /run/sql/copy.sh, promote]
      demote: [bash, /run/sql/copy.sh, demote]
      leave: [bash, /run/sql/copy.sh, leave]
      follow: [bash, /run/sql/copy.sh, follow]
      seed: [bash, /run/sql/copy.sh, seed]
