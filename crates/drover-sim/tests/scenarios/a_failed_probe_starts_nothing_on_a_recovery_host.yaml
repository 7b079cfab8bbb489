about: "A probe that hangs on a recovery host must not start the service there with new data."
seed: 2
hosts: {"h1":"control","h2":"control","h3":"control"}
specs:
  - {"crash_command":["crash"],"fence_probe":"5s","hold_for":"15s","kind":"Cluster","lease":"6s","max_parallel":1,"placement":{"policy":"spread"},"reboot_command":["reboot"],"rejoin_grace":"10s","restart_grace":"12s","retry_after":"20s"}
  - {"capacity":{"slots":"3"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","labels":{"tier":"db"},"name":"h2"}
  - {"kind":"Service","name":"s0","on_failure":"crash","overrides":[{"hosts":["h2"],"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","{host}","1"],"env":{"PLACE":"special"}},"restarts":1,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}]}],"placement":{"dr_hosts":["h1"]},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"commands":{"provision":["make"]},"name":"data","ocf":{"agent":"sim:disk","params":{"of":"{service}"}},"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"deadline":"5s","healthy_for":"0s"},"stop_failure":"fence"}
script:
  - {"at":"25s","do":{"command":{"freeze_scope":{"lasting":"2350ms","scope":{"host":"h3"},"why":""}}},"when":"reply"}
  - {"at":"25s","do":{"driver":{"action":"probe","conduct":"hang"}},"host":"addressee","service":"s0","when":"orders"}
  - {"at":"36s","do":{"command":{"fence":{"confirm":false,"host":"h2"}}}}
until: "42s"
heal: true

