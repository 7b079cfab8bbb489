//! Reads the contest's files, which are lists of whole numbers.

/// Each may take two of the columns that the search prices. The contest allows 20.
const MOST_RESOURCES: usize = drover_place::WIDEST * 2;

pub struct Model {
    pub resources: Vec<Resource>,
    pub machines: Vec<Machine>,
    pub services: Vec<Service>,
    pub processes: Vec<Process>,
    pub balances: Vec<Balance>,
    pub process_move_weight: u32,
    pub service_move_weight: u32,
    pub machine_move_weight: u32,
}

pub struct Resource {
    pub is_transient: bool,
    pub load_weight: u32,
}

pub struct Machine {
    pub neighbourhood: u32,
    pub location: u32,
    pub capacity: Vec<u32>,
    /// Use beyond this has a cost.
    pub safety: Vec<u32>,
    /// By the machine moved to.
    pub move_costs: Vec<u32>,
}

pub struct Service {
    pub least_locations: u32,
    pub dependencies: Vec<usize>,
}

pub struct Process {
    pub service: usize,
    pub needs: Vec<u32>,
    pub move_cost: u32,
}

/// For each free unit of `first`, a machine should have `target` units of `second` free.
pub struct Balance {
    pub first: usize,
    pub second: usize,
    pub target: u32,
    pub weight: u32,
}

impl Model {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut numbers = Numbers(text.split_whitespace());
        let resources = numbers.list("resources", |numbers, _| {
            Ok(Resource { is_transient: numbers.below(2)? == 1, load_weight: numbers.next()? })
        })?;
        if resources.len() > MOST_RESOURCES {
            return Err(format!("there are more than {MOST_RESOURCES} resources"));
        }
        let machines = numbers.list("machines", |numbers, count| {
            Ok(Machine {
                neighbourhood: numbers.next()?,
                location: numbers.next()?,
                capacity: numbers.several(resources.len())?,
                safety: numbers.several(resources.len())?,
                move_costs: numbers.several(count)?,
            })
        })?;
        let services = numbers.list("services", |other, count| {
            Ok(Service {
                least_locations: other.next()?,
                dependencies: other.list("dependencies", |numbers, _| numbers.below(count))?,
            })
        })?;
        let processes = numbers.list("processes", |numbers, _| {
            Ok(Process {
                service: numbers.below(services.len())?,
                needs: numbers.several(resources.len())?,
                move_cost: numbers.next()?,
            })
        })?;
        let balances = numbers.list("balances", |numbers, _| {
            Ok(Balance {
                first: numbers.below(resources.len())?,
                second: numbers.below(resources.len())?,
                target: numbers.next()?,
                weight: numbers.next()?,
            })
        })?;
        let model = Self {
            resources,
            machines,
            services,
            processes,
            balances,
            process_move_weight: numbers.next()?,
            service_move_weight: numbers.next()?,
            machine_move_weight: numbers.next()?,
        };
        numbers.end().map(|()| model)
    }

    /// The machine of each process.
    pub fn parse_assignment(&self, text: &str) -> Result<Vec<u32>, String> {
        let mut numbers = Numbers(text.split_whitespace());
        let machine = |process| {
            let machine = numbers.below(self.machines.len());
            machine
                .map(|machine| machine as u32)
                .map_err(|fault| format!("process {process}: {fault}"))
        };
        let machines = (0..self.processes.len()).map(machine).collect::<Result<_, _>>()?;
        numbers.end().map(|()| machines)
    }
}

struct Numbers<'a>(std::str::SplitWhitespace<'a>);

impl Numbers<'_> {
    fn next(&mut self) -> Result<u32, String> {
        let word = self.0.next().ok_or("the file ends too early")?;
        word.parse().map_err(|_| format!("`{word:.20}` is not a number from 0 to {}", u32::MAX))
    }

    fn below(&mut self, end: usize) -> Result<usize, String> {
        let index = self.next()? as usize;
        if index < end { Ok(index) } else { Err(format!("{index} is not below {end}")) }
    }

    fn several(&mut self, count: usize) -> Result<Vec<u32>, String> {
        (0..count).map(|_| self.next()).collect()
    }

    /// A count, and that many items. Each item's reader is told the count.
    fn list<T>(
        &mut self,
        name: &str,
        item: impl Fn(&mut Self, usize) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let count = self.next().map_err(|fault| format!("number of {name}: {fault}"))? as usize;
        (0..count)
            .map(|at| item(self, count).map_err(|fault| format!("{name}, entry {at}: {fault}")))
            .collect()
    }

    fn end(&mut self) -> Result<(), String> {
        self.0.next().map_or(Ok(()), |word| Err(format!("`{word:.20}` is left over at the end")))
    }
}
