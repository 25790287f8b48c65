import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["day"])
monthly = sales.groupby([sales.day.dt.month, "region"]).sales.sum().unstack()
print(sales.sales.describe(), monthly, np.linalg.svd(monthly)[1].round(3), sep="\n")
monthly.plot(title="Sales by month")
plt.savefig("chart.png")
