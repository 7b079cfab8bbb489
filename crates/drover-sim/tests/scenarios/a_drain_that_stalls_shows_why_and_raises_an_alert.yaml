about: >-
  The stop of db may take two hours, and hangs. After a minute the drain shows what it waits for and since
  when, and after half an hour it raises an alert.
hosts: {h1: control, h2: agent}
specs:
  - {kind: Cluster, fail_after: 30s}
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}, timeout: {stop: 2h}}], status: {hosts: [h2]}}
script:
  - {at: 20s, do: {driver: {action: stop, conduct: hang}}, service: db}
  - {at: 20s, do: {command: {host: {host: h2, change: {set_aside: {aside: drained, force: false}}}}}}
until: 31m
