about: >-
  The holder is cut off while db is frozen, and runs it on. After the thaw no lease can prove it
  off.
hosts: {h1: control, h2: control, h3: control, h4: agent}
specs:
  - {kind: Service, name: db, takeover: lease, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 3s, do: {command: {freeze: {service: db}}}}
  - {at: 4s, do: cut, host: h4}
  - {at: 20s, do: {command: {thaw: {service: db}}}}
until: 45s
