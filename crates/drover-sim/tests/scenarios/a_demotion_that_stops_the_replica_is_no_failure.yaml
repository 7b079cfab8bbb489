about: The agent demotes by stopping, as pgsql does. A move and a restart use up no restart.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    placement: {hosts: [h1, h2]}
    resources: [{name: data, role: promotable, restarts: 0, ocf: {agent: 'sim:disk', params: {demote: stop}}}]
script:
  - {at: 4s, do: {command: {move: {service: db}}}}
  - {at: 12s, do: {command: {restart: {service: db}}}}
until: 25s
