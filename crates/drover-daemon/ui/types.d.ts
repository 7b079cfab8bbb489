// The shapes that the modules share. Only the type checker reads this file.

/** What an element can hold. Text always becomes a text node, and empty values are left out. */
type Child = Node | string | false | null | undefined | Child[];
type Tone = "good" | "busy" | "bad" | "idle";
/** The keys after the question mark in a page's address, or the values of a form. */
type Fields = Record<string, string>;

interface View {
  /** The buttons beside the heading. */
  actions?: Child;
  body: Child;
}

interface Page {
  title(query: Fields): string;
  load(query: Fields): Promise<View>;
  hasSearch?(query: Fields): boolean;
  /** Whether the page is loaded again when the cluster changes. The default is yes. */
  isLive?(query: Fields): boolean;
  /** The most milliseconds between two loads, for facts that change without an event. */
  every?: number;
  /** The page needs a role in the whole cluster, and not only in a namespace. */
  isClusterWide?: boolean;
  /** What replaces the page while the daemon does not answer. The default is to leave it. */
  whileAway?(): Child;
}

/** The parts of the API's answers that the pages use. `drover schema api` has all of them. */
declare namespace api {
  type Role = "viewer" | "operator" | "admin";
  type Labels = Record<string, string>;

  interface Wrapped<T> {
    stale: boolean;
    value: T;
  }
  interface Listed<T> {
    stale: boolean;
    total: number;
    value: T[];
  }
  interface Gathered<T> {
    value: T[];
    unreached: string[];
  }

  interface Problem {
    message: string;
    help?: string;
    code?: string;
    flaws?: { message: string; help: string }[];
  }

  interface Holder {
    name: string;
    rights: { cluster: Role | null; namespaces: Record<string, Role>; user: string | null };
  }

  interface Pulse {
    stale: boolean;
    stamp: string;
  }
  interface Event {
    time: string;
    text: string;
  }
  interface SpecId {
    kind: string;
    name?: string;
  }

  interface Freeze {
    scope: "cluster" | { host?: string; service?: string; instance?: { service: string } };
    who: string;
    why: string;
  }

  interface HostStatus {
    state: string;
    role: string;
    addresses: string[];
    fence: string[];
    aside?: "maintenance" | "drained";
    failed_checks?: Record<string, { why: string; advisory?: boolean; remedy?: string }>;
  }

  interface Host {
    name: string;
    status: HostStatus | null;
    location: Labels;
    labels: Labels;
    instances: number;
    load: Record<string, number>;
  }

  interface Instance {
    number: number;
    host: string | null;
    state: string;
    reason: string;
    restarts: number;
    role?: string;
    position?: { term: number; offset: number };
    lag?: number;
    earlier_hosts?: string[];
  }

  interface Failure {
    host: string;
    resource: string;
    action: string;
    summary: string;
    stderr: string;
  }

  interface Service {
    name: string;
    state: string;
    reason: string;
    topology: string | null;
    frozen: boolean;
    halted?: string;
    optimal: boolean | null;
    instances: Instance[];
    failover?: { ready: boolean; obstacles: string[] };
  }

  interface HostFit {
    host: string;
    refusals: string[];
    costs?: string[];
    unfit?: string;
  }
  interface Why {
    service: Service;
    hosts: HostFit[];
    failures: Failure[];
    events: Event[];
  }

  interface Overview {
    stale: boolean;
    leader: string | null;
    warnings: string[];
    freezes: Freeze[];
    hosts: Host[];
    services: Record<string, number>;
    troubled: Listed<Service>;
    exposed: Listed<Service>;
    protected: number;
  }

  interface Phase {
    name: string;
    seconds: number;
    ended_by: string;
  }

  interface Incident {
    service: string;
    cause: string;
    seconds: number;
    down_seconds: number;
    over: boolean;
    outcome: string | null;
    phases: Phase[];
  }

  interface IncidentGroup {
    origin: string;
    began: string;
    over: boolean;
    incidents: Incident[];
  }

  interface Resource {
    name: string;
    check?: { tcp?: string | number; http?: string; exec?: string[] };
    [driver: string]: unknown;
  }

  interface Spec {
    kind: string;
    name?: string;
    replicas?: number | { min: number; target: number; max: number };
    disabled?: boolean;
    resources?: Resource[];
  }

  interface Versioned {
    spec: Spec;
    yaml: string;
    version: string;
  }
  interface Secret {
    name: string;
    keys: string[];
    used_by: string[];
  }

  interface Revision {
    number: number;
    sound: boolean;
    made: { time: string; who: string; why: string } | null;
  }

  interface Job {
    id: string;
    operation: string;
    subject: string;
    who: string;
    why: string;
    submitted: string;
    state: string;
    done: number;
    titles: string[];
    steps: { step: string; phase?: string }[];
    error: string | null;
    refusal?: Problem;
    ending?: string;
    dry_run?: boolean;
    paused?: boolean;
    waits?: string;
    request?: { plain?: unknown };
    objects?: SpecId[];
    work?: { blocked: Record<string, { why: string }> };
    log?: { step: number; text: string }[];
  }

  interface FieldChange {
    path: string;
    before: string | null;
    after: string | null;
    lines?: string[];
  }

  interface Change {
    spec: SpecId;
    action: "create" | "update" | "delete" | "keep";
    fields?: FieldChange[];
    effects: string[];
  }

  interface Receipt {
    job: string | null;
    changes: Change[];
    steps: { step: string; host?: string }[];
    titles: string[];
    waits?: string;
    unmet?: string[];
    forbidden?: string;
  }

  interface Usage {
    instance: number;
    host: string;
    time: string;
    cpu_seconds: number;
    memory_bytes: number;
  }

  interface Run {
    host: string;
    resource: string;
    began: string;
    seconds: number;
    failure: string | null;
  }

  interface Outlook {
    name: string;
    hosts: string[];
    state: string;
    reason: string;
    downtime_seconds: number | null;
  }

  interface Entry {
    seconds: number;
    text: string;
    services?: string[];
  }

  interface Verdict {
    sound: boolean;
    complete: boolean;
    findings: Miss[];
    mends: { summary: string }[];
    grid: GridRow[];
    covered: { fault: string; cases: number; covered: number }[];
    assumptions: string[];
  }

  interface Miss {
    service: string;
    fault: string;
    when: string;
    cause: string;
    downtime_seconds: number | null;
    story: Entry[];
    mends: number[];
  }

  interface GridRow {
    service: string;
    survive: string[];
    cells: Record<string, { faults: string[]; downtime_seconds: number | null } | undefined>;
  }

  interface Disk {
    path: string;
    size: number;
    rotational: boolean;
    vendor: string;
    model: string;
    health: string;
    in_use: string[];
    withheld: string[];
  }

  interface CephStatus {
    health: { status: string; checks?: Record<string, { summary: { message: string } }> };
    quorum: unknown[];
    monmap: { num_mons: number };
    osdmap: { num_up_osds: number; num_osds: number };
    pgmap: {
      bytes_used: number;
      bytes_total: number;
      pgs_by_state?: { count: number; state_name: string }[];
    };
  }

  interface Ceph {
    cluster: { fsid?: string };
    status?: CephStatus;
    error?: Problem;
    services: { name: string; running: number; size: number; state: string; hosts: string[] }[];
    daemons: { name: string; state?: string; host?: string; memory?: number; reason?: string }[];
  }

  /** What each GET gives, by its path below /v1/. */
  interface Reads {
    "access/self": Holder;
    "access/pin": { servers: string[] };
    ceph: Ceph;
    disks: { disks: Disk[] };
    events: Wrapped<Event[]>;
    history: Wrapped<Revision[]>;
    "incidents/groups": Listed<IncidentGroup>;
    jobs: Listed<Job>;
    logs: { lines: [string, string][]; times: string[] };
    oidc: boolean;
    overview: Overview;
    owners: Wrapped<{ spec: SpecId; owner: string }[]>;
    proof: Wrapped<{ time: string; current: boolean; verdict: Verdict } | null>;
    runs: Gathered<Run>;
    secrets: Wrapped<Secret[]>;
    services: Listed<Service>;
    spec: Wrapped<Versioned>;
    specs: Listed<Spec>;
    status: { warnings: string[] };
    usage: Gathered<Usage>;
    why: Why;
  }

  /** What each POST gives. */
  interface Writes {
    apply: Receipt;
    jobs: Receipt;
    "oidc/begin": { url: string; state: string; verifier: string };
    "oidc/finish": { token: string };
    prove: Verdict;
    "ui/session": { token: string };
    "ui/sign-in": { token: string };
    "ui/sign-out": boolean;
    "what-if": { services: Outlook[]; timeline: Entry[] };
  }
}
