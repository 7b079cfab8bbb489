about: >-
  The start of db hangs. The cause is mended and `clear` is run before that start has timed out. Its
  failure does not count against the host, and db comes up without waiting for retry_after.
hosts: {h1: control}
specs:
  - {kind: Service, name: db, resources: [{name: server, process: {command: [serve]}, timeout: {start: 5s}}]}
script:
  - {at: 0s, do: {driver: {action: start, conduct: hang}}, service: db, for: 2s}
  - {at: 3s, do: {command: {clear: {service: db}}}}
until: 10s
