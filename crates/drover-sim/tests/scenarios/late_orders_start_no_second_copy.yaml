about: >-
  Messages are delayed, reordered and repeated while db moves twice and the leader changes. It never
  runs twice.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 4s, do: {delay: 900ms}, for: 20s}
  - {at: 4s, do: {duplicate: {percent: 50}}, for: 20s}
  - {at: 5s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 6s, do: stop_daemon, host: leader, for: 5s}
  - {at: 14s, do: {command: {move: {service: db, to: h2}}}}
until: 35s
