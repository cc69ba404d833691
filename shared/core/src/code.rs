//! Every code that a finding or an outcome can have. Users' programs branch on them.

use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! codes {
    (waivable { $($waivable:ident,)* } other { $($other:ident,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum Code {
            $($waivable,)*
            $($other,)*
        }

        impl Code {
            pub const WAIVABLE: &[Self] = &[$(Self::$waivable),*];
            pub const ALL: &[Self] = &[$(Self::$waivable,)* $(Self::$other),*];
        }
    };
}

codes! {
    waivable {
        // Preflight's findings, which a user can waive.
        BudgetNeverAllows, BudgetExhausted, BudgetOverlap, PodReturns, PodPinned, BarePod,
        LocalData, LocalVolume, DoNotDisrupt, SlowToStop, SingleReplica, LastReadyPod, NoRoom,
        NodeNotReady, NodeMissing, GroupNotInCluster, WebhookAtRisk, VersionSkew, Al2Ended,
        GroupUnhealthy, SubnetAddresses, CanaryUnproven, UpgradeInsight, UpdateInProgress, NotRun,
        BudgetTooSlow, JobWillFail, NotSafeToEvict, SlowToJoin, ZoneAtRisk,
        DestinationEmpty, TargetGroupMissing, ArchitectureChanges, OsChanges, NodeRoleChanges,
        RemovedApi, AddonIncompatible, AddonUnhealthy, ControllerVersion, AmiPinned, DriftControl,
    }
    other {
        // About the request and its groups.
        NoCluster, NoClusterAccess, RolledBlind, NoSuchGroup, TooManyGroups, ManagedByEks,
        GroupNotUpdatable, NoLaunchTemplate, OtherLaunchTemplate, NoSuchTemplateVersion,
        AmiTypeChange, CustomAmiVersion, CustomAmiNotPatched, ReleaseMismatch, AheadOfControlPlane,
        ReleaseWithdrawn, GroupNotInScope,
        Downgrade, MaxUnavailableRange, WaitTooShort, SettingNotApplied, VersionNotApplied,
        OverridePinned, NodeRoleNotNamed, ProcessSuspended, NoWindow, AlarmFiring, NoSuchAlarm,
        ControlPlaneDowntime, WindowsRoleMapping, StandbyLeft, InstanceRefresh,
        ProtectedReplaced, RunsOnOldNode, ClockSkew, GroupNotMovable,

        // About an upgrade of the whole cluster.
        VersionNotOffered, WouldBreakSkew, NoRollback, NodesLeftBehind, StaleOwner, Upgraded,
        ClusterBusy, VersionChanged, AddonSettingsLost,
        // About a drain.
        BudgetClosed, EvictionRefused, NoAnswer, NamespaceTerminating, ReplacementNotReady,
        StillTerminating, NotYetEvicted, CriticalGoesLast, StuckTerminating, PodDeleted, CannotMove,
        MoveUndone, MoveNotUndone, VolumesAttached, VolumesUnknown, CallRefused, CallFailed,

        // How a rollout ended.
        Replaced, Moved, NothingToDo, Drained, EksUpdateFailed, UpdateUnconfirmed, GroupBusy, LaunchFailed,
        NodeNotJoined, PodNotReady, CanaryUnstable, DrainBlocked, Stalled, LaunchSettingsChanged,
        OutdatedKeepAppearing, MarkUnreadable, RecordUnreadable, RecordMissing, Aborted,
        StackRolledBack, ResourceDeleted, Superseded, TimedOut, WindowClosed, Stopped, Crashed,
        Unclassified,

        // About cluster access.
        LastAdmin, OwnAccess, RoleInUse, RoleMaybeInUse, AwsAuthUnreadable, AwsAuthFull,
        OwnersUnreadable, UsernameConflict, PolicyNeedsEntries, EntryType, NoEntryForm,
        EntryWouldOverride, EntryOverridesMap, DuplicateMapping, RolePath,

        // About the node events' queue.
        QueueVisibility, QueueRetention, QueueDelay, QueueFifo, QueueEncryption, QueueDeadLetters,

        // About snapshots and rehearsals.
        SnapshotFileIgnored, SnapshotIncomplete, WorkloadDown, BudgetBroken, PodsNotDrained,
        WhatIfTooLate, WhatIfNotApplied, WorkloadStranded,
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
