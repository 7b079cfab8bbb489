use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use drover_model::Action::{Check, Probe, Start, Stop};
use drover_model::{Outcome, Severity};
use serde_json::{Value, json};

use crate::sandbox::*;

fn program(host: &Sandbox, body: &str) -> Value {
    json!({"process": {"command": ["sh", "-c", body], "dir": host.folder}})
}

#[test]
fn it_is_started_once_with_a_clean_environment() {
    let Some(host) = anywhere() else { return };
    let mut web = program(&host, "env; echo $$ >>pid; exec sleep 600");
    web["process"]["env"] = json!({"KEY": {"secret": "db/password"}});
    assert_eq!(host.down(Probe, &web), None);
    host.down(Stop, &web);
    for action in [Start, Start, Check, Probe] {
        host.up(action, &web);
    }
    let pid = host.pid("pid");
    let log = host.log(&web);
    for line in ["SERVICE=shop/my_db", "INSTANCE=2", "EPOCH=7", "HOST=h1", "ADDRESS=192.0.2.1"] {
        assert_has(&log, &format!("DROVER_{line}\n"));
    }
    assert_has(&log, "KEY=hunter2\n");
    assert!(!log.contains("DROVER_TEST"));

    host.down(Stop, &web);
    eventually(|| is_collected(pid));
    assert_eq!(host.down(Probe, &web), None);
}

#[test]
fn a_failed_start_says_why_without_secrets() {
    let Some(host) = anywhere() else { return };
    let mut web = program(&host, "echo wrong password hunter2; exit 3");
    web["check"] = json!({"exec": ["false"]});
    let failure = host.failed(Start, &web);
    assert_eq!((failure.exit_code, &*failure.stderr), (Some(3), "wrong password ***\n"));

    for (process, severity) in [
        (json!({"command": ["/no/such/program"]}), Severity::Hard),
        (json!({"command": ["true"], "user": "no-such-user"}), Severity::Hard),
        (json!({"command": ["true"], "dir": "/no/such/folder"}), Severity::Hard),
        (json!({"command": ["true", "\0"]}), Severity::Hard),
        (json!({"command": []}), Severity::Fatal),
    ] {
        let web = json!({"process": process});
        assert_eq!(host.failed(Start, &web).severity, severity, "{web}");
        host.down(Stop, &web);
    }
}

#[test]
fn a_later_exit_is_noticed_with_its_code() {
    let Some(host) = anywhere() else { return };
    let web = program(&host, "until test -e quit; do sleep 0.01; done; exit 4");
    host.up(Start, &web);
    let drivers = host.drivers();
    let task = task(Check, &web);
    block_on(async {
        let early = tokio::time::timeout(Duration::from_millis(50), drivers.exited(&task)).await;
        assert!(early.is_err());
        host.write("quit", "");
        drivers.exited(&task).await;
    });
    assert_eq!(host.down(Check, &web).unwrap().exit_code, Some(4));
    host.down(Stop, &web);
}

#[test]
fn another_daemon_adopts_it() {
    let Some(host) = anywhere() else { return };
    let web = program(&host, "echo $$ >>pid; exec sleep 600");
    assert!(host.in_another_process(|| host.up(Start, &web)).wait().unwrap().success());
    for action in [Probe, Start, Check] {
        host.up(action, &web);
    }
    shell(&format!("kill {}", host.pid("pid")));
    block_on(host.drivers().exited(&task(Check, &web)));
    assert_eq!(host.down(Check, &web).unwrap().exit_code, None);
    host.down(Stop, &web);
}

#[test]
fn it_gets_its_stop_signal_and_then_is_killed() {
    let Some(host) = anywhere() else { return };
    let body =
        "trap 'echo asked >asked' INT; trap '' TERM; echo $$ >pid; while :; do sleep 0.01; done";
    let mut web = program(&host, body);
    web["process"]["stop_signal"] = "INT".into();
    web["timeout"] = json!({"stop": "2s"});
    host.up(Start, &web);
    let pid = host.pid("pid");
    host.down(Stop, &web);
    assert_eq!(host.read("asked"), "asked\n");
    assert!(!is_running(pid));
}

#[test]
fn without_cgroups_the_children_of_a_dead_process_are_still_found() {
    let Some(host) = anywhere() else { return };
    host.hide_cgroups();
    let body = "echo $$ >main; until test -e go; do sleep 0.01; done
        env -i sleep 600 & echo $! >unmarked; setsid sleep 600 & echo $! >apart";
    let web = program(&host, body);
    let mut bystander = Command::new("sleep").arg("600").spawn().unwrap();
    host.up(Start, &web);
    host.write("go", "");
    let [main, unmarked, apart] = ["main", "unmarked", "apart"].map(|name| host.pid(name));
    eventually(|| !is_running(main));
    assert!(host.down(Check, &web).is_some());
    assert_has(&host.failed(Probe, &web).summary, "remains");
    host.down(Stop, &web);
    assert!(!is_running(unmarked) && !is_running(apart) && is_running(bystander.id()));
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

fn writable_cgroups() -> Option<&'static str> {
    let is_writable = |root: &&str| succeeds(&format!("test -w {root}/cgroup.subtree_control"));
    ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].into_iter().find(is_writable)
}

#[test]
fn with_a_cgroup_a_start_does_not_read_the_process_table() {
    const BYSTANDERS: u64 = 200;
    let Some(_) = writable_cgroups() else { return skip("writable cgroups") };
    let Some(host) = isolated(&["/proc/self/io"]) else { return };
    shell(&format!("for _ in $(seq {BYSTANDERS}); do sleep 600 >/dev/null 2>&1 & done"));
    let reads = || -> u64 {
        let counts = fs::read_to_string("/proc/self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
    };
    let web = program(&host, "exec sleep 600");
    let before = reads();
    host.up(Start, &web);
    let started = reads();
    assert!(started - before < BYSTANDERS, "it made {} reads", started - before);
    host.down(Stop, &web);
    assert!(reads() - started > BYSTANDERS);
}

#[test]
fn a_running_process_costs_no_thread_and_is_collected_unasked() {
    let Some(host) = anywhere() else { return };
    let body = "echo $$ >>pids; exec setpriv --pdeathsig KILL sleep 600";
    let mut all = vec![program(&host, body); 8];
    for (number, web) in all.iter_mut().enumerate() {
        web["name"] = format!("web{number}").into();
        host.up(Start, web);
    }
    eventually(|| fs::read_dir("/proc/self/task").unwrap().count() < all.len());
    all.iter().for_each(|web| host.up(Check, web));

    let first = host.read("pids").lines().next().unwrap().parse().unwrap();
    shell(&format!("kill {first}"));
    eventually(|| is_collected(first));
    assert_has(&host.down(Check, &all[0]).unwrap().summary, "killed by signal 15");
    for web in &all {
        host.down(Stop, web);
    }
}

#[test]
fn a_start_ends_a_copy_whose_records_are_lost() {
    let Some(host) = anywhere() else { return };
    let web = program(&host, "echo $$ >pid; exec sleep 600");
    for has_cgroups in [true, false] {
        if !has_cgroups {
            host.hide_cgroups();
        }
        host.up(Start, &web);
        let first = host.pid("pid");
        fs::remove_dir_all(host.path("run")).unwrap();
        host.up(Start, &web);
        assert!(!is_running(first));
        host.down(Stop, &web);
        fs::remove_file(host.path("pid")).unwrap();
    }
}

#[test]
fn a_delegated_start_that_arrives_after_its_stop_starts_nothing() {
    let Some(host) = anywhere() else { return };
    let web = program(&host, "exec sleep 600");
    let asked = drover_host::uptime();
    host.down(Stop, &web);
    let outcome = block_on(host.drivers().perform_delegated(task(Start, &web), asked));
    assert!(matches!(outcome, Outcome::Failed(failure) if failure.inconclusive));
    assert_eq!(host.down(Probe, &web), None);
}

#[test]
fn a_cgroup_holds_even_a_child_that_hides() {
    let Some(root) = writable_cgroups() else { return skip("writable cgroups") };
    let Some(host) = isolated(&[]) else { return };
    let web = program(&host, "(setsid env -i sleep 600 & echo $! >hidden); exec sleep 600");
    host.up(Start, &web);
    let hidden = host.pid("hidden");
    assert_has(&fs::read_to_string(format!("/proc/{hidden}/cgroup")).unwrap(), &host.group());
    host.down(Stop, &web);
    assert!(!is_running(hidden));
    assert!(!fs::exists(format!("{root}/drover.{}", host.group())).unwrap());
}

#[test]
fn it_runs_as_its_user() {
    let Some(host) = isolated(&[]) else { return };
    let mut web = program(&host, "echo $(id) $USER >>/dev/stdout; exec sleep 600");
    web["process"]["user"] = "nobody".into();
    host.up(Start, &web);
    eventually(|| host.log(&web).trim() == format!("{} nobody", shell("id nobody")));
    host.down(Stop, &web);
}

#[test]
fn a_long_log_is_rotated_without_a_check() {
    let Some(host) = anywhere() else { return };
    let mut web = program(&host, "seq 20000; exec sleep 600");
    web["process"]["log"] = json!({"size": "64KiB", "keep": 1});
    let drivers = host.drivers();
    block_on(drivers.perform(&task(Start, &web)));
    let printed = shell("seq 20000");
    eventually(|| {
        drivers.tend_logs();
        let older = host.read("log/shop+my_db@2/main.log.1");
        !older.is_empty()
            && (older + host.log(&web).trim_start_matches('\0')).trim() == printed.trim()
    });
    host.down(Stop, &web);
}

#[test]
fn a_start_waits_for_its_tests_and_a_probe_skips_them() {
    let Some(host) = anywhere() else { return };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    thread::spawn(move || {
        let mut codes = [503, 503, 302].into_iter();
        for mut client in server.incoming().flatten() {
            if client.read(&mut [0; 999]).unwrap() > 0 {
                write!(client, "HTTP/1.1 {} X\r\n\r\n", codes.next().unwrap_or(500)).unwrap();
            }
        }
    });
    let mut web = program(&host, "exec sleep 600");
    web["check"] =
        json!({"tcp": address, "http": format!("http://{address}/up"), "exec": ["true"]});
    host.up(Start, &web);
    assert_has(&host.failed(Check, &web).summary, "answered 500");
    host.up(Probe, &web);

    web["timeout"] = json!({"start": "1s"});
    assert_has(&host.failed(Start, &web).summary, "timed out");
    host.down(Stop, &web);
}

#[test]
fn an_http_check_goes_by_the_status_alone() {
    let Some(host) = anywhere() else { return };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    thread::spawn(move || {
        let mut unfinished = Vec::new();
        for mut client in server.incoming().flatten() {
            let mut request = [0; 999];
            let length = client.read(&mut request).unwrap();
            let answer = match str::from_utf8(&request[..length]).unwrap().split(' ').nth(1) {
                Some("/moved") => "HTTP/1.1 301 Moved\r\nLocation: /other\r\n\r\n",
                Some("/endless") => "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\npart",
                Some("/?a=%3Cb%3E") => "HTTP/1.0 200 OK\n\n",
                Some("/silent") => "",
                _ => "SSH-2.0-OpenSSH\r\n\r\n",
            };
            client.write_all(answer.as_bytes()).unwrap();
            unfinished.push(client);
        }
    });
    let checked = |path: &str, timeout: &str| {
        let mut web = program(&host, "exec sleep 600");
        web["check"] = json!({"http": format!("http://{address}{path}"), "timeout": timeout});
        web
    };
    host.up(Start, &checked("/moved", "1h"));
    host.up(Check, &checked("/endless", "1h"));
    host.up(Check, &checked("?a=<b>", "1h"));
    assert_has(&host.failed(Check, &checked("/other", "1h")).summary, "did not answer in HTTP");
    let failure = host.failed(Check, &checked("/silent", "300ms"));
    assert!(failure.summary.contains("timed out") && !failure.inconclusive, "{failure:?}");
    host.down(Stop, &checked("/", "1h"));
}

#[test]
fn a_check_that_hangs_is_killed() {
    let Some(host) = anywhere() else { return };
    let mut web = program(&host, "exec sleep 600");
    host.up(Start, &web);
    host.script("bin/hang", "setsid sleep 600 & echo $! >child; wait");
    web["check"] = json!({"exec": ["hang"], "timeout": "2s"});
    assert_has(&host.failed(Check, &web).summary, "timed out after 2s");
    eventually(|| !is_running(host.pid("child")));
    host.down(Stop, &web);
}

#[test]
fn a_stop_ends_a_start_that_is_still_waiting() {
    let Some(host) = anywhere() else { return };
    let mut web = program(&host, "echo $$ >pid; exec sleep 600");
    web["check"] = json!({"exec": ["false"]});
    thread::scope(|scope| {
        let start = scope.spawn(|| host.perform(Start, &web));
        let pid = host.pid("pid");
        let other_stop = scope.spawn(|| host.down(Stop, &web));
        host.down(Stop, &web);
        assert!(!is_running(pid));
        other_stop.join().unwrap();
        assert!(matches!(start.join().unwrap(), Outcome::Failed(_)));
    });
}

#[test]
fn supervision_goes_on_when_the_disk_is_full() {
    let Some(host) = isolated(&[]) else { return };
    let run = host.path("run").display().to_string();
    shell(&format!("mkdir {run}; mount -t tmpfs -o size=64k,nr_inodes=64 small {run}"));
    let mut web = program(&host, "echo $$ >pid; exec sleep 600");
    web["check"] = json!({"exec": ["echo", "fine"]});
    host.up(Start, &web);
    assert!(!succeeds(&format!("cat /dev/zero >{run}/blocks")));
    host.up(Check, &web);
    assert!(!succeeds(&format!("cd {run}; touch $(seq 64)")));
    host.up(Check, &web);
    host.down(Stop, &web);
    assert!(!is_running(host.pid("pid")));
}

#[test]
fn a_subreaper_kills_even_detached_descendants() {
    let Some(host) = anywhere() else { return };
    host.hide_cgroups();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    host.script(
        "bin/tree",
        "(setsid sleep 600 & echo $! >orphan); sleep 600 & echo $! >child; wait",
    );
    let mut command = Command::new("tree");
    drover_host::detach(&mut command);
    let mut tree = command.spawn().unwrap();
    assert_eq!(
        rustix::process::getsid(Some(rustix::process::Pid::from_child(&tree))).unwrap().as_raw_pid()
            as u32,
        tree.id()
    );
    let pids = [tree.id(), host.pid("orphan"), host.pid("child")];
    drover_host::kill_descendants();
    assert!(pids.into_iter().all(is_collected));
    assert!(tree.wait().is_err());
}
