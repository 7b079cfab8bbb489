- name: Enable and start the units
  ansible.builtin.systemd_service: {name: "{{ item }}", enabled: true, state: started}
  loop: [drover, drover-hand-over]
