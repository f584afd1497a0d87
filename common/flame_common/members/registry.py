"""Every kind of member, in the order of training."""

from flame_common.members.additive.member import AdditiveMember
from flame_common.members.base import Member
from flame_common.members.linear.member import LinearMember
from flame_common.members.network.member import NetworkMember
from flame_common.members.trees.member import TreesMember
from flame_common.study import Study

MEMBERS: dict[str, Member] = {
    member.name: member
    for member in (NetworkMember(), TreesMember(), LinearMember(), AdditiveMember())
}


def members_of(study: Study) -> list[Member]:
    return [member for member in MEMBERS.values() if member.is_wanted(study)]
