# packaging/rpm defines drover_version, staged and scripts. The files are ready, so nothing may rework them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global __requires_exclude_from ^/usr/share/

Name: drover
Version: %{drover_version}
Release: 1
Summary: Keeps stateful services running on a fleet of hosts
License: Apache-2.0

%description
Drover places services, watches them, and fails them over without ever
running one twice.

%install
cp -a %{staged}/. %{buildroot}

%post -f %{scripts}/postinst

%preun -f %{scripts}/prerm

%files
/usr/bin/drover
/usr/lib/systemd/system/*.service
/usr/share/bash-completion/completions/drover
/usr/share/fish/vendor_completions.d/drover.fish
/usr/share/zsh/site-functions/_drover
%doc /usr/share/doc/drover
%doc /usr/share/man/man1/*
