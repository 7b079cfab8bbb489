about: >-
  The daemon of the holder is killed, and later stopped for longer than the lease. The guard keeps
  beating, and db runs on.
hosts: {h1: control, h2: control, h3: control}
fence: [{watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: kill_daemon, host: h2}
  - {at: 10s, do: stop_daemon, host: h2, for: 20s}
until: 40s
