about: >-
  The device lies about a host that is cut off, and db is released. The host is heard before its
  successor is free, so db must stop there first.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h4, h3]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 4s, do: {command: {freeze_scope: {scope: {host: h3}, why: repairs}}}}
  - {at: 5s, do: {fence: lie}, host: h4}
  - {at: 5s, do: cut, host: h4, for: 4500ms}
  - {at: 5s, do: {driver: {action: stop, conduct: hang}}, host: h4, for: 6s}
  - {at: 12s, do: {command: {thaw_scope: {scope: {host: h3}}}}}
until: 120s
