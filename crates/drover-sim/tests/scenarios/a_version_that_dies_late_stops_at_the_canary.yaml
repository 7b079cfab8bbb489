about: >-
  With default settings the canary is watched for long enough, and then goes back to the revision
  that worked. Scaling takes the bad one no further.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, topology: flex, replicas: {min: 2, target: 3, max: 3}, resources: [{name: server, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: {min: 2, target: 3, max: 3}, resources: [{name: server, process: {command: [serve, 'dies:8s']}}]}]}}}}
  - {at: 12s, do: {command: {scale: {service: web, replicas: 2}}}}
  - {at: 14s, do: {command: {scale: {service: web, replicas: 3}}}}
until: 16s
