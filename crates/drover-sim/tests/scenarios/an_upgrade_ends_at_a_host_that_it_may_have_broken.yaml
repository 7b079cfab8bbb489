about: >-
  h2 was away before the upgrade, and h3 dies once it has been told to install the build. That may be the
  build's fault, so the job fails, and h2 does not get the build when it is back.
hosts: {h1: control, h2: agent, h3: agent, h4: agent, h5: agent}
specs: []
script:
  - {at: 1s, do: power_off, host: h2, for: 150s}
  - {at: 6s, do: {command: {install: {digest: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, from: h1}}}}
  - {at: 6s, when: invoke, do: power_off, host: actor}
until: 155s
