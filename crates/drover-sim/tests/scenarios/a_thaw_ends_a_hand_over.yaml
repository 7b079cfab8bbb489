about: A host that is thawed while it hands its services over takes services again.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h2]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 2s, do: {command: {hand_over: {host: h2}}}}
  - {at: 2025ms, do: {command: {thaw_scope: {scope: {host: h2}}}}}
until: 4s

