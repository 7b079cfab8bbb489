about: >-
  A host with the last copy of a service goes into maintenance only by force. Nobody fences it while
  it is off, and what was stopped in place starts only on the way out.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    status: {hosts: [h3]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: local
    placement: {hosts: [h3]}
    status: {hosts: [h3]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 1s, do: {command: {host: {host: h3, change: {set_aside: {aside: maintenance, force: false}}}}}}
  - {at: 2s, do: {command: {host: {host: h3, change: {set_aside: {aside: maintenance, force: true}}}}}}
  - {at: 5s, do: power_off, host: h3, for: 8s}
  - {at: 20s, do: {command: {host: {host: h3, change: {recall: maintenance}}}}}
until: 25s
