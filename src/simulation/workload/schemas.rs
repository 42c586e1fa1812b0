//! Applications that register schemas and look them up, through any node.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::DescribeClusterRequest;
use serde_json::{Value, json};

use crate::registry::{Method, REQUEST_TAG, RegistryRequest, RegistryResponse};
use crate::simulation::client::context::SimClients;
use crate::simulation::history::SCHEMA_CHANGED;

const APPLICATIONS: usize = 2;
const SUBJECTS: u64 = 3;

/// What the registry has told any application. A schema is known by its number, which also decides its subject.
#[derive(Default)]
pub struct SchemaWorkload {
    next_number: Cell<u64>,
    numbers_by_id: RefCell<BTreeMap<u64, u64>>,
    /// By subject and version.
    numbers_by_version: RefCell<BTreeMap<(u64, u64), u64>>,
    pub running: Cell<usize>,
}

impl SchemaWorkload {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let workload = Rc::new(Self { running: Cell::new(APPLICATIONS), ..Self::default() });
        for _ in 0..APPLICATIONS {
            let (clients, workload) = (clients.clone(), workload.clone());
            clients.io.clone().spawn("schemas", async move {
                while !clients.winding_down.is_set() {
                    clients.wait_between_writes(600).await;
                    workload.act(&clients).await;
                }
                workload.register_new(&clients).await;
                workload.running.update(|count| count - 1);
            });
        }
        workload
    }

    async fn act(&self, clients: &SimClients) {
        let known = self.known();
        if known.is_empty() || clients.one_in(2) {
            // An earlier number may be one whose outcome is unknown, or that is being registered through another node.
            let number = if clients.one_in(4) {
                clients.random_in(0..self.next_number.get() + 1)
            } else {
                self.new_number()
            };
            if let Some(id) = register(clients, number).await {
                self.observe_id(id, number);
            }
        } else {
            self.look_up(clients, clients.choose(&known)).await;
        }
    }

    fn known(&self) -> Vec<(u64, u64)> {
        Vec::from_iter(self.numbers_by_id.borrow().clone())
    }

    fn new_number(&self) -> u64 {
        self.next_number.update(|number| number + 1);
        self.next_number.get()
    }

    async fn register_new(&self, clients: &SimClients) {
        let number = self.new_number();
        self.observe_id(until_answered(clients, || register(clients, number)).await, number);
    }

    fn observe_id(&self, id: u64, number: u64) {
        let mut numbers = self.numbers_by_id.borrow_mut();
        let clash = numbers.iter().find(|&(&old_id, &old_number)| (old_id == id) != (old_number == number));
        assert!(
            clash.is_none(),
            "{SCHEMA_CHANGED}: schema {number} has id {id}, but the id and schema were {clash:?}"
        );
        numbers.insert(id, number);
    }

    async fn look_up(&self, clients: &SimClients, (id, number): (u64, u64)) -> Option<()> {
        let by_id = call(clients, Method::Get, format!("/schemas/ids/{id}"), None).await?;
        assert_eq!(by_id["schema"], text_of(number), "{SCHEMA_CHANGED}: id {id} gives {by_id}");
        let subject = number % SUBJECTS;
        let found = call(clients, Method::Post, format!("/subjects/s{subject}"), Some(number)).await?;
        assert_eq!(found["id"], id, "{SCHEMA_CHANGED}: schema {number} is found as {found}");
        let version = (subject, found["version"].as_u64().unwrap());
        let mut numbers = self.numbers_by_version.borrow_mut();
        let clash = numbers.iter().find(|&(&old, &old_number)| (old == version) != (old_number == number));
        assert!(clash.is_none(), "{SCHEMA_CHANGED}: schema {number} is {version:?}, against {clash:?}");
        numbers.insert(version, number);
        Some(())
    }

    pub async fn check(&self, clients: &SimClients) {
        for known in self.known() {
            until_answered(clients, || self.look_up(clients, known)).await;
        }
    }

    /// A restored registry may lack schemas, but must not give their ids to others.
    pub async fn check_restored(&self, clients: &SimClients) {
        let id = until_answered(clients, || register(clients, u64::MAX)).await;
        assert!(
            !self.numbers_by_id.borrow().contains_key(&id),
            "{SCHEMA_CHANGED}: a restored node reuses id {id}"
        );
        for (id, number) in self.known() {
            let found =
                until_answered(clients, || call(clients, Method::Get, format!("/schemas/ids/{id}"), None))
                    .await;
            assert!(
                found["schema"] == text_of(number) || found["error_code"] == 40403,
                "{SCHEMA_CHANGED}: {id} is restored as {found}"
            );
        }
    }
}

/// Each is compatible with every other.
fn text_of(number: u64) -> String {
    format!(r#"{{"type":"record","name":"R","fields":[{{"name":"f{number}","type":"int","default":0}}]}}"#)
}

async fn register(clients: &SimClients, number: u64) -> Option<u64> {
    let target = format!("/subjects/s{}/versions", number % SUBJECTS);
    let answer = call(clients, Method::Post, target, Some(number)).await?;
    Some(answer["id"].as_u64().unwrap_or_else(|| panic!("schema {number} is refused: {answer}")))
}

async fn until_answered<T, F: Future<Output = Option<T>>>(
    clients: &SimClients,
    attempt: impl Fn() -> F,
) -> T {
    loop {
        match attempt().await {
            Some(answer) => return answer,
            None => clients.back_off().await,
        }
    }
}

/// `None` for the failures that a serializer retries.
async fn call(clients: &SimClients, method: Method, target: String, schema: Option<u64>) -> Option<Value> {
    let body = schema.map(|number| json!({ "schema": text_of(number) }).to_string()).unwrap_or_default();
    let carried = postcard::to_stdvec(&RegistryRequest { method, target, body: body.into() }).unwrap();
    let request = DescribeClusterRequest::default().with_unknown_tagged_field(REQUEST_TAG, carried.into());
    let response = clients.call_any_broker(0, &request).await?;
    let response: RegistryResponse =
        postcard::from_bytes(&response.unknown_tagged_fields[&REQUEST_TAG]).unwrap();
    (response.status < 500).then(|| serde_json::from_slice(&response.body).unwrap())
}
