about: An instance that may not start where it is booked gives that room to another.
seed: 3
hosts: {"h2":"control","h3":"control"}
specs:
  - {"capacity":{"slots":"1"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r0"},"name":"h2"}
  - {"capacity":{"slots":"2"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r1"},"name":"h3"}
  - {"kind":"Service","name":"s0","needs":{"slots":"1"},"priority":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"evictable":true,"kind":"Service","name":"s1","needs":{"slots":"1"},"placement":{"avoids":["s0"]},"priority":2,"replicas":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","0"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"flex"}
  - {"after":["s1"],"evictable":true,"kind":"Service","name":"s2","needs":{"slots":"1"},"priority":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","2"]},"timeout":{"start":"6s","stop":"6s"}}]}
script:
  - {"at":"11s","do":"power_off","host":"actor","when":"guard"}
until: "42s"
heal: true

