//! The passes behind marginalised importance sampling.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::arrays::{In, Out, check_len, columns, records};
use super::chain::ChainSpec;
use super::sources::LogSpec;
use crate::accumulate::{self, NodeKeys, NodeLog};
use crate::sorting;

/// The distinct nodes' keys in order, and each row's place among them.
#[pyfunction]
pub fn nodes<'py>(py: Python<'py>, log: LogSpec, n_states: usize) -> PyResult<(Out<'py, i64>, Out<'py, u32>)> {
    let keys = NodeKeys { log: log.log()?, n_states };
    let (distinct, places) = py.detach(|| sorting::ranked(keys))?;
    Ok((distinct.into_pyarray(py), places.into_pyarray(py)))
}

#[derive(FromPyObject)]
pub struct NodeSpec<'py> {
    log: LogSpec<'py>,
    nodes: In<'py, u32>,
    ratios: In<'py, f64>,
}

impl NodeSpec<'_> {
    fn log(&self) -> PyResult<NodeLog<'_>> {
        let (log, nodes, ratios) = (self.log.log()?, self.nodes.as_slice()?, self.ratios.as_slice()?);
        check_len("nodes", nodes.len(), log.reward.len())?;
        check_len("ratios", ratios.len(), log.reward.len())?;
        Ok(NodeLog { log, nodes, ratios })
    }
}

#[derive(IntoPyObject)]
pub struct NodeSums<'py> {
    visits: Out<'py, f64>,
    rewards: Out<'py, f64>,
    offsets: Out<'py, i32>,
    arrivals: Out<'py, i32>,
    ratios: Out<'py, f64>,
}

#[pyfunction]
pub fn node_sums<'py>(py: Python<'py>, part: NodeSpec, n_nodes: usize) -> PyResult<NodeSums<'py>> {
    let part = part.log()?;
    let accumulate::NodeSums { by_node, offsets, arrivals, ratios } = py.detach(|| part.sums(n_nodes))?;
    let [visits, rewards] = columns(py, &by_node, |&sums| sums)?;
    let [offsets, arrivals] = [offsets, arrivals].map(|it| it.into_pyarray(py));
    Ok(NodeSums { visits, rewards, offsets, arrivals, ratios: ratios.into_pyarray(py) })
}

/// Each node's value, and its discounted probability.
#[pyfunction]
pub fn node_values<'py>(
    py: Python<'py>,
    moves: ChainSpec,
    per_visit: In<f64>,
    rewards: In<f64>,
    start: In<f64>,
) -> PyResult<[Out<'py, f64>; 2]> {
    let (moves, per_visit, rewards, start) =
        (moves.chain()?, per_visit.as_slice()?, rewards.as_slice()?, start.as_slice()?);
    Ok(py.detach(|| moves.solve_forward(per_visit, rewards, start))?.map(|it| it.into_pyarray(py)))
}

#[pyfunction]
pub fn node_influence<'py>(py: Python<'py>, part: NodeSpec, by_node: In<f64>, gamma: f64) -> PyResult<Out<'py, f64>> {
    let (part, by_node) = (part.log()?, records(by_node.as_slice()?)?);
    Ok(py.detach(|| part.influence(by_node, gamma))?.into_pyarray(py))
}
