about: >-
  db cannot be stopped. The drain fails once the stop has had its 5s, and names db and the reason.
  Nobody is fenced, and db starts nowhere else.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}, timeout: {stop: 5s}}]
    status: {hosts: [h3]}
script:
  - {at: 2s, do: {driver: {action: stop, conduct: hang}}, service: db}
  - {at: 3s, do: {command: {host: {host: h3, change: {set_aside: {aside: drained, force: false}}}}}}
until: 20s
