mod addons;
mod facts;
mod skew_policy;
