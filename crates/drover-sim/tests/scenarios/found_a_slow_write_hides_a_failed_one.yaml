about: >-
  A slow write of the agent's orders succeeds after a later one has failed. The later one is tried
  again. It once was not, and db never started.
hosts: {h1: control}
specs:
  - {kind: Service, name: db, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: {command: {stop: {service: db}}}}
  - {at: 5s, do: {disk_slow: 800ms}, for: 100ms}
  - {at: 5s, do: {command: {start: {service: db}}}}
  - {at: 5200ms, do: disk_full, for: 590ms}
  - {at: 5700ms, do: {command: {apply: {specs: [{kind: Service, name: web, resources: [{name: server, process: {command: [serve]}}]}]}}}}
until: 10s
heal: true
