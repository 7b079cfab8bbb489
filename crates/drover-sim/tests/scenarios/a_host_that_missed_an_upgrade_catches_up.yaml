about: >-
  h2 is lost during two upgrades of Drover. Each goes on without it and lists it as pending. When it is
  back it gets the second build, and never the first.
hosts: {h1: control, h2: agent, h3: agent}
specs: []
script:
  - {at: 1s, do: power_off, host: h2, for: 12s}
  - {at: 6s, do: {command: {install: {digest: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, from: h1}}}}
  - {at: 8s, do: {command: {install: {digest: bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb, from: h1}}}}
until: 18s
