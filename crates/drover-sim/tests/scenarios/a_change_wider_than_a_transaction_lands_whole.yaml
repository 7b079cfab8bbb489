about: >-
  The store takes five writes at once, and a group of six moves. The leader dies while the change is
  still being copied from its journal, and the next one finishes it.
hosts: {h1: control, h2: control, h3: control}
store_limits: {writes: 5, kib: 64}
specs:
  - {kind: Group, name: pod, rule: together, level: host}
  - {kind: Service, name: a, groups: [pod], placement: {hosts: [h2, h3]}}
  - {kind: Service, name: b, groups: [pod]}
  - {kind: Service, name: c, groups: [pod]}
  - {kind: Service, name: d, groups: [pod]}
  - {kind: Service, name: e, groups: [pod]}
  - {kind: Service, name: f, groups: [pod]}
script:
  - {at: 3s, do: {command: {move: {service: a, to: h2}}}}
  - {at: 3s, when: commit, skip: 3, do: power_off, host: actor}
until: 10s
