"""The notes in LangChain, in a sync program. It needs langchain-openai and OPENAI_API_KEY."""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from notes import MODEL, builder, prompt, tools, user_approves

from onhand.integrations.langchain import as_middleware


def decide(call: dict) -> dict:
    return {"type": "approve" if user_approves(call["name"], call["args"]) else "reject"}


def main() -> None:
    with builder.build_sync() as runtime, runtime.context() as ctx:
        agent = create_agent(
            f"openai:{MODEL}", middleware=[as_middleware(tools, ctx)], checkpointer=InMemorySaver()
        )
        config = {"configurable": {"thread_id": "notes"}}
        state = agent.invoke({"messages": [prompt()]}, config)
        while pauses := state.get("__interrupt__"):
            answers = {pause.id: decide(pause.value) for pause in pauses}
            state = agent.invoke(Command(resume=answers), config)
        print(state["messages"][-1].text)


if __name__ == "__main__":
    main()
