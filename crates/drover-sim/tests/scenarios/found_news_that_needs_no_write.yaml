about: A new leader learns late that a dependency is up, and starts what waits for it.
seed: 1
hosts: {"h1":"control","h2":"control","h3":"control","h4":"agent","h5":"agent"}
external_store: true
specs:
  - {"kind":"Service","name":"s0","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"stop_failure":"fence"}
  - {"after":["s0"],"kind":"Service","name":"s1","replicas":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","2"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"flex"}
  - {"kind":"Service","name":"s2","placement":{"hosts":["h5","h4"]},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}]}
script:
  - {"at":"18s","do":"store_down","for":"4735ms","host":"addressee","when":"report"}
  - {"at":"23s","do":"power_off","for":"476ms","host":"actor","when":"commit"}
  - {"at":"29795ms","do":"power_off","host":"h2"}
  - {"at":"29s","do":"power_off","for":"2213ms","host":"h2"}
  - {"at":"29898ms","do":"store_down","for":"6909ms"}
  - {"at":"36536ms","do":"deafen","for":"3752ms","host":"controls","peer":"h3"}
until: "42s"
heal: true

