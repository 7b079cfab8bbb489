about: >-
  With an agent lost, new certificates wait for it alone and a new secrets key not at all, while a new CA is
  refused. With one of three control hosts lost, an upgrade is refused too, as no other could restart.
hosts: {h1: control, h2: control, h3: control, h4: agent}
specs: []
script:
  - {at: 1s, do: power_off, host: h4, for: 12s}
  - {at: 6s, do: {command: {rotate: {keys: ca}}}}
  - {at: 7s, do: {command: {rotate: {keys: certificates}}}}
  - {at: 9s, do: {command: {rotate: {keys: secrets}}}}
  - {at: 18s, do: power_off, host: h3}
  - {at: 24s, do: {command: {install: {digest: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, from: h1}}}}
until: 25s
