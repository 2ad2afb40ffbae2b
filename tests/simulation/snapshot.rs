//! The store's raw keys, read without any of the library's own code.

use std::collections::BTreeMap;

use redis::aio::MultiplexedConnection;
use rmpv::Value;

const DUMP: &str = include_str!("dump.lua");
const SCALES: &str = include_str!("scales.lua");

pub fn unpack(mut bytes: &[u8]) -> Vec<Value> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| rmpv::decode::read_value(&mut bytes).unwrap()))
        .collect()
}

pub trait Read {
    fn int(&self) -> i64;
    fn float(&self) -> f64;
    fn text(&self) -> &str;
}

/// Nil reads as zero, or as empty text.
impl Read for Value {
    fn int(&self) -> i64 {
        self.as_i64().unwrap_or(0)
    }

    fn float(&self) -> f64 {
        self.as_f64().unwrap_or(0.0)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or("")
    }
}

pub type Amounts = BTreeMap<String, i64>;

/// A map of numbers, scaled to whole thousandths.
pub fn amounts(map: &Value, scale: f64) -> Amounts {
    let entries = map.as_map().into_iter().flatten();
    let entries =
        entries.map(|(name, amount)| (name.text().to_owned(), (amount.float() * scale).round() as i64));
    entries.filter(|(_, amount)| *amount != 0).collect()
}

#[derive(Debug)]
pub struct Job(Vec<Value>);

/// It leaves out what may change after a job's end.
impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.0[..15] == other.0[..15]
    }
}

impl Job {
    pub fn state(&self) -> &str {
        self.0[0].text()
    }

    pub fn tenant(&self) -> &str {
        self.0[1].text()
    }

    pub fn pool(&self) -> &str {
        self.0[2].text()
    }

    pub fn task(&self) -> &str {
        self.0[3].text()
    }

    pub fn generation(&self) -> i64 {
        self.0[6].int()
    }

    pub fn since_ms(&self) -> i64 {
        self.0[8].int()
    }

    pub fn token(&self) -> i64 {
        self.0[10].int()
    }

    pub fn worker(&self) -> &str {
        self.0[4].text()
    }

    /// Those of its payload and its metadata.
    pub fn bytes(&self) -> i64 {
        self.0[11].int()
    }

    pub fn is_handed(&self) -> bool {
        self.0[12].as_bool() == Some(true)
    }

    pub fn option(&self, name: &str) -> &Value {
        &self.0[13][name]
    }

    pub fn trail(&self, name: &str) -> &Value {
        &self.0[14][name]
    }

    pub fn is_needed(&self) -> bool {
        self.0.get(15).and_then(Value::as_bool) == Some(true)
    }

    /// How many of its children it takes to be live.
    pub fn unended(&self) -> i64 {
        self.0.get(16).map_or(0, Value::int)
    }

    /// Its group of failures; true if it was dismissed, false if it has none, and nil in format 1.
    pub fn group(&self) -> &Value {
        self.0.get(17).unwrap_or(&Value::Nil)
    }

    pub fn cost(&self) -> i64 {
        self.option("cost").int().max(1)
    }

    pub fn slots(&self) -> i64 {
        self.option("slots").int().max(1)
    }

    pub fn demand(&self) -> Amounts {
        amounts(self.option("resources"), 1000.0)
            .into_iter()
            .chain([("slots".into(), 1000 * self.slots())])
            .collect()
    }

    pub fn is_copy(&self) -> bool {
        !self.option("copy_of").is_nil()
    }

    pub fn is_offered(&self) -> bool {
        !self.trail("offered").is_nil()
    }

    pub fn is_placed(&self) -> bool {
        let options = ["slots", "resources", "require", "prefer", "spread", "gang", "parts"];
        options.iter().any(|name| !self.option(name).is_nil()) || !self.trail("avoid").is_nil()
    }

    /// It is queued, and waits for its key or its quota.
    pub fn is_gated(&self) -> bool {
        ["place", "stand"].iter().any(|name| matches!(self.trail(name).text(), "line" | "behind"))
    }

    pub fn is_final(&self) -> bool {
        matches!(self.state(), "succeeded" | "failed" | "cancelled")
    }

    pub fn share(&self) -> String {
        format!("{}/{}", self.pool(), self.tenant())
    }
}

pub struct Lane {
    pub kind: String,
    /// What follows the share's name in its list's key.
    pub name: String,
    pub live: i64,
    pub length: i64,
    spent: usize,
}

pub struct Share {
    pub standing: String,
    pub clock: f64,
    pub weight: f64,
    pub contended: i64,
    /// The six states, then bytes and cost.
    pub counters: Vec<i64>,
    /// Its part of its tenant's account, by kind.
    pub stored: Vec<i64>,
    pub notes: Value,
    pub lanes: Vec<Lane>,
}

impl Share {
    fn new(values: Vec<Value>) -> Self {
        let lane = |values: &Value| Lane {
            kind: values[0].text().into(),
            name: [0, 1, 2, 3].map(|at| values[at].text()).join("/").trim_end_matches("//").into(),
            live: values[4].int(),
            length: values[5].int(),
            spent: values[8].int() as usize,
        };
        Self {
            standing: values[2].text().into(),
            clock: values[4].float(),
            weight: values[5].float(),
            contended: values[7].int(),
            counters: values[11..19].iter().map(Value::int).collect(),
            stored: values[0].as_array().unwrap().iter().map(Value::int).collect(),
            notes: values[1].clone(),
            lanes: values[26..].iter().map(lane).collect(),
        }
    }

    /// Those that wait for no key or quota.
    pub fn queued(&self) -> i64 {
        self.counters[1] - self.gated()
    }

    pub fn gated(&self) -> i64 {
        self.stored.get(13).copied().unwrap_or(0)
    }

    /// In slots.
    pub fn running(&self) -> i64 {
        self.counters[2] + self.notes["used"]["slots"].int() / 1000
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub now: i64,
    pub jobs: BTreeMap<String, Job>,
    pub shares: BTreeMap<String, Share>,
    /// The ids of each share's jobs.
    owned: BTreeMap<String, Vec<String>>,
    /// Every other record, and every list or sorted set, by its key.
    records: BTreeMap<String, Value>,
    collections: BTreeMap<String, Vec<Vec<u8>>>,
}

fn of_kind<'a, T>(map: &'a BTreeMap<String, T>, kind: &'a str) -> impl Iterator<Item = (&'a str, &'a T)> {
    map.range(kind.to_owned()..).map_while(move |(key, value)| Some((key.strip_prefix(kind)?, value)))
}

impl Snapshot {
    pub async fn take(connection: &mut MultiplexedConnection, now: i64) -> Self {
        let dump: Vec<u8> = redis::cmd("EVAL").arg(DUMP).arg(0).query_async(connection).await.unwrap();
        let mut snapshot = Self { now, ..Self::default() };
        for pair in unpack(&dump)[0].as_array().unwrap().chunks(2) {
            let key = pair[0].text();
            if let Some(items) = pair[1].as_array() {
                snapshot
                    .collections
                    .insert(key.into(), items.iter().map(|item| item.as_slice().unwrap().into()).collect());
                continue;
            }
            let mut values = unpack(pair[1].as_slice().unwrap());
            match key.split_once(':') {
                Some(("job", id)) => drop(snapshot.jobs.insert(id.into(), Job(values))),
                Some(("share", name)) => drop(snapshot.shares.insert(name.into(), Share::new(values))),
                _ => drop(snapshot.records.insert(key.into(), values.remove(0))),
            }
        }
        snapshot.drop_spent_entries();
        for (id, job) in &snapshot.jobs {
            snapshot.owned.entry(job.share()).or_default().push(id.clone());
        }
        snapshot
    }

    /// Adds the record `scales`, of what each tenant really has. Every record must be of the newest format.
    pub async fn weigh(&mut self, connection: &mut MultiplexedConnection) {
        let packed: Vec<u8> = redis::cmd("EVAL").arg(SCALES).arg(0).query_async(connection).await.unwrap();
        self.records.insert("scales".into(), unpack(&packed).remove(0));
    }

    pub fn jobs_of<'a>(&'a self, share: &str) -> impl Iterator<Item = &'a Job> + use<'a> {
        self.owned.get(share).into_iter().flatten().map(|id| &self.jobs[id])
    }

    /// Format 1 has one at most.
    pub fn reservations(&self, pool: &str) -> Vec<&Value> {
        let pool = self.record(&format!("pool:{pool}"));
        let list = pool["reservations"].as_array().into_iter().flatten();
        list.chain([&pool["reservation"]]).filter(|reserved| !reserved.is_nil()).collect()
    }

    /// No claim will read them again, so they do not count as being in their lanes.
    fn drop_spent_entries(&mut self) {
        for (name, share) in &self.shares {
            for lane in &share.lanes {
                let key = format!("lane:{name}/{}", lane.name);
                if let Some(entries) = self.collections.get_mut(&key) {
                    entries.drain(..lane.spent.min(entries.len()));
                }
            }
        }
    }

    /// Nil if there is none.
    pub fn record(&self, key: &str) -> &Value {
        self.records.get(key).unwrap_or(&Value::Nil)
    }

    /// The records whose keys begin with `kind`, by the rest of their keys.
    pub fn records<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        of_kind(&self.records, kind)
    }

    pub fn collections<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a str, &'a Vec<Vec<u8>>)> {
        of_kind(&self.collections, kind)
    }

    pub fn members(&self, key: &str) -> &[Vec<u8>] {
        self.collections.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, key: &str, member: &str) -> bool {
        self.members(key).iter().any(|item| item == member.as_bytes())
    }

    pub fn has_chore(&self, owner: &str, name: &str) -> bool {
        self.has("chore-owners", owner) && self.has(&format!("chores:{owner}"), name)
    }

    pub fn plan_of(&self, tenant: &str) -> &str {
        self.record(&format!("tenant:{tenant}"))["settings"]["plan"].as_str().unwrap_or("default")
    }

    /// A tenant's own setting, or else its plan's.
    pub fn setting(&self, tenant: &str, name: &str) -> &Value {
        let own = &self.record(&format!("tenant:{tenant}"))["settings"][name];
        if own.is_nil() {
            &self.record(&format!("plan:{}", self.plan_of(tenant)))["settings"][name]
        } else {
            own
        }
    }

    pub fn hold(&self, tenant: &str) -> &Value {
        &self.record(&format!("tenant:{tenant}"))["hold"]
    }

    pub fn is_leaving(&self, tenant: &str) -> bool {
        !self.record(&format!("tenant:{tenant}"))["leaving"].is_nil()
    }

    /// Whether some of a batch's jobs are in another cell, or on their way to one.
    pub fn is_in_transit(&self, batch: &str) -> bool {
        ["is_leaving", "is_arriving"]
            .iter()
            .any(|mark| !self.record(&format!("batch:{batch}"))[*mark].is_nil())
    }

    pub fn running(&self, share: &str) -> i64 {
        self.shares.get(share).map_or(0, Share::running)
    }

    pub fn live_jobs(&self) -> usize {
        self.jobs.values().filter(|job| !job.is_final()).count()
    }
}
