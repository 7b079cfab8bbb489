about: The refusal names its cause at once, no election is tried, and the same command works afterwards.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: web, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 2s, do: store_full, for: 10s}
  - {at: 3s, do: {command: {stop: {service: web}}}}
  - {at: 13s, do: {command: {stop: {service: web}}}}
until: 15s
