//! The kinds that we read, and an object of any of them.

use super::{
    EndpointSlice, Hpa, Job, Meta, Namespace, Node, Pdb, Pod, Pvc, Service, Volume,
    VolumeAttachment, Webhooks, Workload,
};
use std::{fmt, sync::Arc};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Pod,
    Pdb,
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    Hpa,
    Pvc,
    Volume,
    VolumeAttachment,
    ValidatingWebhooks,
    MutatingWebhooks,
    EndpointSlice,
    Namespace,
    Service,
}

impl Kind {
    pub const ALL: [Self; 17] = [
        Self::Node,
        Self::Pod,
        Self::Pdb,
        Self::Deployment,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::Job,
        Self::Hpa,
        Self::Pvc,
        Self::Volume,
        Self::VolumeAttachment,
        Self::ValidatingWebhooks,
        Self::MutatingWebhooks,
        Self::EndpointSlice,
        Self::Namespace,
        Self::Service,
    ];

    /// The API's `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Pod => "Pod",
            Self::Pdb => "PodDisruptionBudget",
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
            Self::Hpa => "HorizontalPodAutoscaler",
            Self::Pvc => "PersistentVolumeClaim",
            Self::Volume => "PersistentVolume",
            Self::VolumeAttachment => "VolumeAttachment",
            Self::ValidatingWebhooks => "ValidatingWebhookConfiguration",
            Self::MutatingWebhooks => "MutatingWebhookConfiguration",
            Self::EndpointSlice => "EndpointSlice",
            Self::Namespace => "Namespace",
            Self::Service => "Service",
        }
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Node | Self::Pod | Self::Pvc | Self::Volume | Self::Namespace | Self::Service => {
                "v1"
            }
            Self::Pdb => "policy/v1",
            Self::Deployment | Self::ReplicaSet | Self::StatefulSet | Self::DaemonSet => "apps/v1",
            Self::Job => "batch/v1",
            Self::Hpa => "autoscaling/v2",
            Self::VolumeAttachment => "storage.k8s.io/v1",
            Self::ValidatingWebhooks | Self::MutatingWebhooks => "admissionregistration.k8s.io/v1",
            Self::EndpointSlice => "discovery.k8s.io/v1",
        }
    }

    /// The resource's name in URLs and RBAC rules.
    pub fn plural(self) -> String {
        format!("{}s", self.name().to_ascii_lowercase())
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::Node
                | Self::Namespace
                | Self::Volume
                | Self::VolumeAttachment
                | Self::ValidatingWebhooks
                | Self::MutatingWebhooks
        )
    }

    /// Custom resources reuse names such as `Node`, so the API group must match too.
    pub fn identify(api_version: &str, name: &str) -> Option<Self> {
        fn group(api_version: &str) -> &str {
            api_version.rsplit_once('/').map_or("", |(group, _)| group)
        }
        (Self::ALL.into_iter())
            .find(|kind| kind.name() == name && group(kind.api_version()) == group(api_version))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A type that an [`Object`] can hold: `objects.iter().filter_map(Pod::of)`.
pub trait Typed: Sized {
    fn of(object: &Object) -> Option<Arc<Self>>;

    fn meta(&self) -> &Meta;
}

macro_rules! objects {
    ($($name:ident),*) => {
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum Object {
            $($name(Arc<$name>)),*
        }

        impl Object {
            pub fn meta(&self) -> &Meta {
                match self {
                    $(Self::$name(object) => &object.meta),*
                }
            }

            /// Copies the object if it is shared.
            pub fn meta_mut(&mut self) -> &mut Meta {
                match self {
                    $(Self::$name(object) => &mut Arc::make_mut(object).meta),*
                }
            }
        }

        $(
            impl Typed for $name {
                fn meta(&self) -> &Meta {
                    &self.meta
                }

                fn of(object: &Object) -> Option<Arc<Self>> {
                    match object {
                        Object::$name(object) => Some(Arc::clone(object)),
                        _ => None,
                    }
                }
            }

            impl From<$name> for Object {
                fn from(object: $name) -> Self {
                    Self::$name(Arc::new(object))
                }
            }

            impl From<Arc<$name>> for Object {
                fn from(object: Arc<$name>) -> Self {
                    Self::$name(object)
                }
            }
        )*
    };
}

objects!(
    Node,
    Pod,
    Pdb,
    Workload,
    Job,
    Hpa,
    Pvc,
    Volume,
    VolumeAttachment,
    Webhooks,
    EndpointSlice,
    Namespace,
    Service
);

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Node(_) => Kind::Node,
            Self::Pod(_) => Kind::Pod,
            Self::Pdb(_) => Kind::Pdb,
            Self::Workload(workload) => workload.kind.kind(),
            Self::Job(_) => Kind::Job,
            Self::Hpa(_) => Kind::Hpa,
            Self::Pvc(_) => Kind::Pvc,
            Self::Volume(_) => Kind::Volume,
            Self::VolumeAttachment(_) => Kind::VolumeAttachment,
            Self::Webhooks(webhooks) if webhooks.mutating => Kind::MutatingWebhooks,
            Self::Webhooks(_) => Kind::ValidatingWebhooks,
            Self::EndpointSlice(_) => Kind::EndpointSlice,
            Self::Namespace(_) => Kind::Namespace,
            Self::Service(_) => Kind::Service,
        }
    }

    pub fn reference(&self) -> String {
        self.meta().reference(self.kind().name())
    }
}
