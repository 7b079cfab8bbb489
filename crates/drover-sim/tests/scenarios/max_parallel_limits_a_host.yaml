about: >-
  A host starts one resource at a time.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, max_parallel: 1}
  - kind: Service
    name: a
    placement: {hosts: [h1]}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}, timeout: {start: 2s}}]
  - kind: Service
    name: b
    placement: {hosts: [h1]}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}, timeout: {start: 2s}}]
  - kind: Service
    name: c
    placement: {hosts: [h1]}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}, timeout: {start: 2s}}]
script:
  - {at: 0s, do: {driver: {action: start, conduct: late}}}
until: 8s
