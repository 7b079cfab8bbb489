about: >-
  web shrinks to one instance, which now fits only where the surplus one runs. It once stayed on a
  host without room for it.
hosts: {h1: control, h2: agent}
specs:
  - {kind: Host, name: h2, capacity: {slots: '1'}}
  - {kind: Service, name: web, topology: flex, replicas: 2, status: {hosts: [h1, h2]}, resources: &web [{name: server, process: {command: [serve]}}]}
script:
  - {at: 4s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, needs: {slots: '1'}, resources: *web}]}}}}
until: 8s
heal: true
