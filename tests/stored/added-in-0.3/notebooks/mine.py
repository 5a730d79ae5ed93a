# %%
answer = 0
