about: A start that first brings a stopped resource back does not undo a stop that was given meanwhile.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}}, {name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {command: {resource: {service: db, ask: {stop: server}}}}}
  - {at: 3s, do: {command: {start: {service: db}}}}
  - {at: 3015ms, do: {command: {stop: {service: db}}}}
until: 4s
