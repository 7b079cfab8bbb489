about: >-
  web comes after a service that has been scaled to zero, so after a reboot it is blocked and says
  why. It once showed as starting for ever.
hosts: {h1: control}
specs:
  - {kind: Service, name: cache, topology: flex, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, after: [cache], resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: {command: {scale: {service: cache, replicas: 0}}}}
  - {at: 5s, do: power_off, for: 1s}
until: 20s
