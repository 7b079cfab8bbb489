// Lists the pages by the path in their address.

import { currentAddress } from "./address.js";
import { cephPage } from "./page-ceph.js";
import { disksPage } from "./page-disks.js";
import { hostPage } from "./page-host.js";
import { hostsPage } from "./page-hosts.js";
import { incidentsPage } from "./page-incidents.js";
import { jobPage } from "./page-job.js";
import { jobsPage } from "./page-jobs.js";
import { logsPage } from "./page-logs.js";
import { overviewPage } from "./page-overview.js";
import { provePage } from "./page-prove.js";
import { servicePage } from "./page-service.js";
import { servicesPage } from "./page-services.js";
import { specPage } from "./page-spec.js";
import { specsPage } from "./page-specs.js";
import { whatIfPage } from "./page-what-if.js";

export const MENU = new Map([
  ["", overviewPage],
  ["hosts", hostsPage],
  ["services", servicesPage],
  ["incidents", incidentsPage],
  ["jobs", jobsPage],
  ["disks", disksPage],
  ["ceph", cephPage],
  ["specs", specsPage],
  ["what-if", whatIfPage],
  ["prove", provePage],
]);

const PAGES = new Map([
  ...MENU,
  ["host", hostPage],
  ["service", servicePage],
  ["logs", logsPage],
  ["job", jobPage],
  ["spec", specPage],
]);

export const currentPage = () => PAGES.get(currentAddress().path) ?? overviewPage;
