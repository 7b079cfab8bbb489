about: A source that only seems gone could deliver its copy late, so the service is stopped and started.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: vm, takeover: lease, resources: [{name: machine, ocf: {agent: 'sim:disk', migrate: true}}]}
script:
  - {at: 2s, do: {command: {move: {service: vm}}}}
until: 4s
