about: >-
  One service waits for the instance on a named host, and another for the one on its own. The
  parent's status includes both.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: proxy
    topology: span
    resources: [{name: server, process: {command: [serve]}}]
  - kind: Service
    name: far
    after: [proxy@h3]
    placement: {hosts: [h1]}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}}]
  - kind: Service
    name: near
    after: [proxy@localhost]
    placement: {hosts: [h1]}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}}]
  - {kind: Service, name: shop, children: [far, near]}
script:
  - {at: 0s, do: {driver: {action: start, conduct: hang}}, host: h3}
until: 5s
