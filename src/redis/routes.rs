//! Which node has which keys. A lone server is a cluster of one.

use std::collections::HashMap;

use redis::cluster_routing::Slot;
use redis::{ServerError, Value};

use super::Node;

#[derive(Clone)]
pub(super) struct Routes {
    /// Never empty. The first takes the keys whose owner is not known.
    pub primaries: Vec<Node>,
    owners: HashMap<Slot, usize>,
}

/// A cluster gives an empty host when it does not know its own address. That stands for the host that was asked.
fn node_named(host: &str, port: u16, asked: &Node) -> Node {
    match asked {
        Node::Tcp(same, _) if host.is_empty() || host == "?" => Node::Tcp(same.clone(), port),
        _ => Node::Tcp(host.to_owned(), port),
    }
}

/// The node that a `MOVED` or `ASK` points to.
pub(super) fn redirection(refusal: &ServerError, asked: &Node) -> Option<Node> {
    let details = refusal.details().filter(|_| matches!(refusal.code(), "MOVED" | "ASK"))?;
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(node_named(host, port.parse().ok()?, asked))
}

impl Routes {
    /// From a node's answer to `CLUSTER SLOTS`, which is `None` if it is not in a cluster.
    pub fn new(slots: Option<Value>, asked: &Node) -> Self {
        let mut routes = Self { primaries: Vec::new(), owners: HashMap::new() };
        for range in slots.iter().filter_map(Value::as_sequence).flatten().filter_map(Value::as_sequence) {
            let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = range else { continue };
            let [host, Value::Int(port), ..] = &primary[..] else { continue };
            let host: String = redis::from_redis_value_ref(host).unwrap_or_default();
            let owner = routes.number_of(node_named(&host, *port as u16, asked));
            routes.owners.extend((*first as u16..=*last as u16).filter_map(Slot::new).map(|slot| (slot, owner)));
        }
        if routes.primaries.is_empty() {
            routes.primaries.push(asked.clone());
        }
        routes
    }

    fn number_of(&mut self, node: Node) -> usize {
        self.primaries.iter().position(|known| *known == node).unwrap_or_else(|| {
            self.primaries.push(node);
            self.primaries.len() - 1
        })
    }

    pub fn owner(&self, key: &[u8]) -> &Node {
        &self.primaries[self.owners.get(&Slot::for_key(key)).copied().unwrap_or(0)]
    }

    pub fn moved(&mut self, key: &[u8], to: Node) {
        let owner = self.number_of(to);
        self.owners.insert(Slot::for_key(key), owner);
    }
}
