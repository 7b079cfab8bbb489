about: >-
  No agent can record its orders during a move of a service with `stop_failure: fence`. Nothing is
  held, so nobody is fenced. It once fenced one host after another.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, stop_failure: fence, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 15s, do: disk_full, for: 10s}
  - {at: 16s, do: {command: {move: {service: db}}}}
until: 30s
heal: true
