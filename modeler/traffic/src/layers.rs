//! Dense layers as plain data, and as tensors that can be trained.
//!
//! candle cannot seed its CPU generator, so weights start from ours.

use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Linear, Module, Optimizer, ParamsAdamW};
use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dense {
    /// A row for each output.
    weights: Vec<f32>,
    biases: Vec<f32>,
}

impl Dense {
    pub fn new(inputs: usize, outputs: usize, rng: &mut impl Rng) -> Self {
        let bound = (3.0 / inputs as f32).sqrt();
        Self {
            weights: (0..inputs * outputs)
                .map(|_| rng.gen_range(-bound..bound))
                .collect(),
            biases: vec![0.0; outputs],
        }
    }

    /// Layers from each width to the next.
    pub fn chain(widths: &[usize], rng: &mut impl Rng) -> Vec<Self> {
        widths
            .array_windows()
            .map(|&[inputs, outputs]| Self::new(inputs, outputs, rng))
            .collect()
    }

    /// With `variables`, its tensors are added to them and gather gradients.
    pub fn live(&self, mut variables: Option<&mut Vec<Var>>) -> Result<Linear> {
        let outputs = self.biases.len();
        let mut adopt = |tensor: Tensor| -> Result<Tensor> {
            let Some(variables) = &mut variables else {
                return Ok(tensor);
            };
            let variable = Var::from_tensor(&tensor)?;
            variables.push(variable.clone());
            Ok(variable.into_inner())
        };
        let weights = adopt(matrix(self.weights.clone(), outputs)?)?;
        Ok(Linear::new(
            weights,
            Some(adopt(Tensor::new(&self.biases[..], &Device::Cpu)?)?),
        ))
    }

    pub fn of(layer: &Linear) -> Result<Self> {
        Ok(Self {
            weights: layer.weight().flatten_all()?.to_vec1()?,
            biases: layer
                .bias()
                .map(Tensor::to_vec1)
                .transpose()?
                .unwrap_or_default(),
        })
    }
}

pub fn live(layers: &[Dense], mut variables: Option<&mut Vec<Var>>) -> Result<Vec<Linear>> {
    layers
        .iter()
        .map(|layer| layer.live(variables.as_deref_mut()))
        .collect()
}

pub fn matrix(values: Vec<f32>, rows: usize) -> Result<Tensor> {
    let columns = values.len() / rows.max(1);
    Ok(Tensor::from_vec(values, (rows, columns), &Device::Cpu)?)
}

/// With a leaky rectifier between each layer and the next.
pub fn through(layers: &[Linear], input: &Tensor) -> Result<Tensor> {
    let mut values = input.clone();
    for (index, layer) in layers.iter().enumerate() {
        if index > 0 {
            values = candle_nn::ops::leaky_relu(&values, 0.05)?;
        }
        values = layer.forward(&values)?;
    }
    Ok(values)
}

/// Adam, at a rate that falls to nothing along half a cosine. `report` hears each step and its loss.
pub fn train(
    variables: Vec<Var>,
    (steps, rate, weight_decay): (usize, f64, f64),
    mut loss: impl FnMut() -> Result<Tensor>,
    mut report: impl FnMut(usize, f32),
) -> Result<()> {
    let mut optimiser = AdamW::new(
        variables,
        ParamsAdamW {
            weight_decay,
            ..ParamsAdamW::default()
        },
    )?;
    for step in 0..steps {
        optimiser.set_learning_rate(
            rate * (1.0 + (std::f64::consts::PI * step as f64 / steps as f64).cos()) / 2.0,
        );
        let loss = loss()?;
        optimiser.backward_step(&loss)?;
        report(step + 1, loss.to_scalar()?);
    }
    Ok(())
}
