about: >-
  Both primaries' host loses its gateway. The strict one switches over at once, and the other after
  the delay. When no host has a gateway, the strict one is demoted and its replicas run on, while
  the other stays. A move to such a host is refused, even by force.
hosts: {h1: control, h2: control, h3: witness}
fence: [{agent: fence_sim}]
specs:
  - {kind: Host, name: h1, fence: [{agent: fence_sim}], initial_attributes: {reboot: {pingd: "100"}}}
  - {kind: Host, name: h2, fence: [{agent: fence_sim}], initial_attributes: {reboot: {pingd: "100"}}}
  - kind: Service
    name: strict
    topology: promotable
    replicas: 2
    strict: true
    placement: {hosts: [h1, h2], primary_where: pingd > 0}
    resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: lenient
    topology: promotable
    replicas: 2
    placement: {hosts: [h1, h2], primary_where: pingd > 0}
    resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 3s, do: {command: {attribute: {host: h1, name: pingd, value: "0", lifetime: reboot}}}}
  - {at: 25s, do: {command: {attribute: {host: h2, name: pingd, value: "0", lifetime: reboot}}}}
  - {at: 30s, do: {command: {move: {service: lenient, to: h1, force: true}}}}
  - {at: 45s, do: {command: {attribute: {host: h2, name: pingd, value: "100", lifetime: reboot}}}}
until: 50s
