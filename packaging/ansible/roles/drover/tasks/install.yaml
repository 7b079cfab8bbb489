- name: Check that a package is named
  ansible.builtin.assert:
    that: drover_package is match('.+[.](deb|rpm)$')
    fail_msg: Set drover_package to the path of Drover's .deb or .rpm.
    quiet: true

- name: Copy the package
  ansible.builtin.copy: {src: "{{ drover_package }}", dest: /var/cache/drover/, mode: "0644"}

# An upgrade restarts the daemon, so the hosts take turns.
- name: Install the package
  ansible.builtin.command:
    argv: ["{{ 'apt-get' if drover_package is match('.+[.]deb$') else 'dnf' }}", install, -y,
           "/var/cache/drover/{{ drover_package | basename }}"]
  environment: {DEBIAN_FRONTEND: noninteractive, LC_ALL: C}
  register: drover_installed
  changed_when: drover_installed.stdout is not search('already the newest|Nothing to do')
  throttle: 1
