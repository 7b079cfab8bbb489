about: >-
  The last copy does not reach h2, so the move fails and wiki starts again on h1. It can move to h3,
  which the copy reaches. A maintenance there fails too, as no other host gets the copy.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - kind: Service
    name: wiki
    status: {hosts: [h1]}
    resources: [{name: copy, sync: {path: /srv/wiki}}, {name: server, process: {command: [serve]}}]
script:
  - {at: 1s, do: copies_fail, host: h2}
  - {at: 2s, do: {command: {move: {service: wiki, to: h2}}}}
  - {at: 4s, do: {command: {move: {service: wiki, to: h3}}}}
  - {at: 6s, do: copies_fail, host: h1}
  - {at: 7s, do: {command: {host: {host: h3, change: {set_aside: {aside: maintenance, force: false}}}}}}
until: 10s
